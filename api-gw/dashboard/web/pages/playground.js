// Runs code in a sandbox of the code interpreter, as the SDKs' run_code does.

import { call, messageOf, path, statusOf } from '../lib/api.js'
import { fill, h } from '../lib/dom.js'
import { frames, parse, reach } from '../lib/envd.js'
import { plain } from '../lib/format.js'
import { button, card, copyButton, empty, heading, select } from '../lib/widgets.js'
import { makeSandbox } from './create.js'
import { examples, sdkCalls } from './samples.js'
import { sandboxLink } from './sandboxes.js'

const INTERPRETER_PORT = 49999
const IDLE_SECONDS = 600
const TEXT_MAX = 1 << 20
const PARTS_MAX = 500
const NEWLINE = 10

/**
 * The sandbox of this tab's earlier runs, or else a new one.
 * @param {(progress: string) => void} report
 * @param {AbortSignal} signal
 * @returns {Promise<Sandbox>}
 */
async function findSandbox(report, signal) {
  const id = sessionStorage.getItem('playground')
  const timeout = IDLE_SECONDS
  try {
    if (id) return await call('POST', path`/v2/sandboxes/${id}/connect`, { timeout }, signal)
  } catch (error) {
    if (statusOf(error) !== 404) throw error
  }
  const options = { templateID: 'code-interpreter-v1', timeout, metadata: { from: 'playground' } }
  const sandbox = await makeSandbox(options, report, signal)
  sessionStorage.setItem('playground', sandbox.sandboxID)
  return sandbox
}

/**
 * A result's HTML is never used, and a drawing is shown as an image, in which no script runs.
 * @param {Record<string, any>} event
 */
function draw(event) {
  const text = (/** @type {unknown} */ value, kind = '') =>
    h('pre', { class: kind }, plain(String(value).slice(0, TEXT_MAX)))
  const image = (/** @type {string} */ data) =>
    h('img', { src: `data:image/${data}`, alt: event.chart?.title || event.text || 'A result' })
  if (event.type === 'stdout' || event.type === 'stderr') return text(event.text, event.type)
  if (event.type === 'error')
    return text(event.traceback || `${event.name}: ${event.value}`, 'stderr')
  if (event.type !== 'result') return undefined
  if (event.png) return image(`png;base64,${event.png}`)
  if (event.jpeg) return image(`jpeg;base64,${event.jpeg}`)
  if (event.svg) return image(`svg+xml,${encodeURIComponent(event.svg)}`)
  return text(event.text ?? event.html ?? '')
}

/**
 * @param {Response} reply
 * @param {HTMLElement} output
 */
async function show(reply, output) {
  let length = 0
  let outcome = 'Done'
  let ended = false
  for await (const line of frames(reply, (pending) => pending.indexOf(NEWLINE) + 1)) {
    const event = parse(line)
    ended ||= event.type === 'end_of_execution'
    if (event.type === 'error') outcome = 'Failed'
    const part = draw(event)
    if (!part) continue
    output.append(part)
    length += part.textContent?.length ?? 0
    if (length >= TEXT_MAX || output.childElementCount >= PARTS_MAX)
      return 'Stopped: the output is too long to show'
  }
  if (!ended) throw new Error('The sandbox ended before the code did.')
  return outcome
}

/** @param {View} view */
export function playgroundPage(view) {
  const languages = [
    ['python', 'Python'],
    ['javascript', 'JavaScript'],
    ['bash', 'Bash'],
  ]
  const language = select(languages, { 'aria-label': 'Language' })
  const sdk = select(languages.slice(0, 2), { 'aria-label': 'SDK' })
  const code = h('textarea', {
    class: 'code editor',
    'aria-label': 'Code',
    spellcheck: 'false',
    wrap: 'off',
  })
  const same = h('pre', { class: 'code', tabindex: 0, role: 'region', 'aria-label': 'SDK call' })
  const status = h('small', { role: 'status' })
  const output = h(
    'div',
    { class: 'output', tabindex: 0, role: 'region', 'aria-label': 'Output' },
    empty('Nothing has run yet', ['Press Run, or ', h('kbd', {}, 'Ctrl+Enter'), ' in the editor.']),
  )
  const drafts = { ...examples }
  let control = new AbortController()

  async function execute() {
    control = new AbortController()
    const signal = AbortSignal.any([view.signal, control.signal])
    const body = JSON.stringify({ code: code.value, language: language.value })
    fill(output)
    fill(status, 'Starting a sandbox…')
    try {
      const sandbox = await findSandbox((text) => fill(output, empty('Please wait', text)), signal)
      fill(output)
      const report = (/** @type {string} */ text) =>
        fill(status, `${text} · `, sandboxLink(sandbox.sandboxID))
      report('Running')
      const options = { port: INTERPRETER_PORT, type: 'application/json', body, signal }
      report(await show(await reach(sandbox, '/execute', options), output))
    } catch (error) {
      fill(status, signal.aborted ? 'Stopped' : 'Failed')
      if (!signal.aborted)
        output.append(
          h('div', { class: 'notice bad' }, `${messageOf(error)} Run it again to retry.`),
        )
    }
  }

  const run = button('Run', execute, { class: 'primary' })
  const showCall = () => fill(same, sdkCalls[sdk.value](code.value, language.value))
  sdk.onchange = showCall
  code.oninput = () => {
    drafts[language.value] = code.value
    showCall()
  }
  code.onkeydown = (event) => {
    if (event.key === 'Enter' && (event.ctrlKey || event.metaKey)) run.click()
  }
  function showDraft() {
    code.value = drafts[language.value]
    showCall()
  }
  language.onchange = showDraft
  showDraft()

  return [
    heading(
      'Playground',
      'Run code in a sandbox. Variables last between runs, until it is idle for ten minutes.',
    ),
    h(
      'div',
      { class: 'pair' },
      card('Code', [language, button('Stop', () => control.abort()), run], code),
      card('Output', status, output),
    ),
    card('The same with the SDK', [sdk, copyButton(() => same.textContent ?? '')], same),
  ]
}

import { call, messageOf, path, statusOf } from '../lib/api.js'
import { dialog } from '../lib/dialog.js'
import { fill, h } from '../lib/dom.js'
import { field, select } from '../lib/widgets.js'
import { loadTemplates, templateName } from './templates.js'

const RETRY_MS = 1000

export const lifetimes = [
  ['3600', '1 hour'],
  ['300', '5 minutes'],
  ['28800', '8 hours'],
  ['86400', '24 hours'],
]

/**
 * @param {string} text
 * @param {string} what
 */
function readPairs(text, what) {
  const lines = text.split('\n').filter((line) => line.trim())
  return Object.fromEntries(
    lines.map((line) => {
      const at = line.indexOf('=')
      if (at < 1) throw new Error(`${what}: "${line}" is not KEY=VALUE.`)
      return [line.slice(0, at).trim(), line.slice(at + 1)]
    }),
  )
}

/**
 * Creates a sandbox. If its template is a built-in that is made on first use, this waits for that.
 * @param {object} options
 * @param {(progress: string) => void} report
 * @param {AbortSignal} signal ends the waiting
 * @returns {Promise<Sandbox>}
 */
export async function makeSandbox(options, report, signal) {
  for (;;) {
    signal.throwIfAborted()
    try {
      return await call('POST', '/v2/sandboxes', options)
    } catch (error) {
      const making = /^(.* is being made for its first use).*?\((.*)\)/.exec(messageOf(error))
      if (statusOf(error) !== 503 || !making) throw error
      report(`${making[1]}: ${making[2]}…`)
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS))
    }
  }
}

/**
 * Asks for a new sandbox's options, makes it, and goes to its page.
 * @param {string} origin a template or snapshot, if one is already chosen
 */
export async function createSandbox(origin = '') {
  const names = (await loadTemplates()).map((row) => h('option', { value: templateName(row) }))
  const template = h('input', {
    value: origin,
    placeholder: 'base',
    list: 'templates',
    autocomplete: 'off',
  })
  const progress = h('small', { role: 'status' })
  const closed = new AbortController()
  const lifetime = select(lifetimes)
  const [metadata, variables] = [0, 1].map(() =>
    h('textarea', { rows: 2, placeholder: 'KEY=VALUE, one a line', spellcheck: 'false' }),
  )
  const internet = h('input', { type: 'checkbox', checked: true })
  const pause = h('input', { type: 'checkbox' })
  await dialog({
    title: 'New sandbox',
    action: 'Create',
    content: [
      h(
        'div',
        { class: 'pair' },
        field('Template or snapshot', template),
        field('Lives for', lifetime),
      ),
      h('datalist', { id: 'templates' }, names),
      field('Metadata', metadata),
      field('Environment', variables),
      h('label', { class: 'check' }, internet, 'Allow internet access'),
      h('label', { class: 'check' }, pause, 'Pause it at the deadline, instead of killing it'),
      progress,
    ],
    async submit() {
      const options = {
        templateID: template.value.trim() || 'base',
        timeout: Number(lifetime.value),
        metadata: readPairs(metadata.value, 'Metadata'),
        envVars: readPairs(variables.value, 'Environment'),
        allow_internet_access: internet.checked,
        autoPause: pause.checked,
      }
      const report = (text = '') => fill(progress, text)
      report('Starting…')
      const { sandboxID } = await makeSandbox(options, report, closed.signal).finally(report)
      location.hash = path`#/sandboxes/${sandboxID}`
    },
  })
  closed.abort()
}

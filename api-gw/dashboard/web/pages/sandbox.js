// One sandbox: its header, its actions, and the tabs of ../sandbox.

import { call, get, may, path, statusOf } from '../lib/api.js'
import { confirm, dialog } from '../lib/dialog.js'
import { fill, h, update } from '../lib/dom.js'
import { size, time } from '../lib/format.js'
import { live } from '../lib/live.js'
import { badge, button, chips, empty, field, heading, select, toast } from '../lib/widgets.js'
import { checkpointsTab } from '../sandbox/checkpoints.js'
import { filesTab } from '../sandbox/files.js'
import { logsTab, metricsTab, networkTab } from '../sandbox/monitor.js'
import { portsTab } from '../sandbox/ports.js'
import { terminalTab } from '../sandbox/terminal.js'
import { lifetimes } from './create.js'
import { originOf, sandboxLink, stateOf } from './sandboxes.js'

/** `inside` marks those that reach into the sandbox, which must run, with its token. */
const tabs = [
  { name: 'terminal', title: 'Terminal', draw: terminalTab, inside: true },
  { name: 'files', title: 'Files', draw: filesTab, inside: true },
  { name: 'ports', title: 'Ports', draw: portsTab, inside: true },
  { name: 'metrics', title: 'Metrics', draw: metricsTab },
  { name: 'logs', title: 'Logs', draw: logsTab },
  { name: 'network', title: 'Network', draw: networkTab },
  { name: 'checkpoints', title: 'Checkpoints', draw: checkpointsTab },
]

/** @param {Sandbox} sandbox */
function facts(sandbox) {
  const paused = sandbox.state === 'paused'
  return [
    badge(stateOf(sandbox)),
    [originOf(sandbox), size(sandbox), `${sandbox.backend} on ${sandbox.clientID}`].map((text) =>
      h('span', {}, text),
    ),
    h('span', {}, paused ? `kept as ${sandbox.savedState}` : ['deadline ', time(sandbox.endAt)]),
    chips(sandbox.metadata),
  ]
}

/**
 * Asks how long, for an action that sets a deadline.
 * @param {string} action
 * @param {(timeout: number) => unknown} submit
 * @param {Child} [more]
 */
function askLifetime(action, submit, more) {
  const lifetime = select(lifetimes)
  const content = [more, field('Lives, from now, for', lifetime)]
  return dialog({ title: action, action, content, submit: () => submit(Number(lifetime.value)) })
}

/** @param {string} target */
async function fork(target) {
  const count = h('input', { type: 'number', min: 1, max: 100, value: 1, required: true })
  /** @type {{sandbox?: Sandbox, error?: Error}[]} */
  let made = []
  const submit = async (/** @type {number} */ timeout) =>
    (made = await call('POST', `${target}/fork`, { count: count.valueAsNumber, timeout }))
  if (!(await askLifetime('Fork', submit, field('Copies', count)))) return
  const lines = made.map(({ sandbox, error }) =>
    h('li', {}, sandbox ? sandboxLink(sandbox.sandboxID) : error?.message),
  )
  await dialog({ title: 'Forks', content: h('ol', {}, lines) })
}

/** @param {View} view */
export function sandboxPage(view) {
  const [id] = view.parts
  const target = path`/sandboxes/${id}`
  const summary = h('span', { class: 'facts' })
  const actions = h('div', { class: 'row' })
  const navigation = h('nav', { class: 'tabs', 'aria-label': 'Sandbox' })
  const panels = h('div', { class: 'panels' })
  /** The tabs that are open. The terminal stays so while another is shown. */
  const open = /** @type {Map<string, {element: HTMLElement, close: () => void}>} */ (new Map())
  /** @type {Sandbox | undefined} */
  let sandbox
  let watch = new AbortController()

  function closeTabs(kept = ['']) {
    for (const [name, { element, close }] of open) {
      if (kept.includes(name)) continue
      close()
      element.remove()
      open.delete(name)
    }
  }

  /**
   * @param {(typeof tabs)[number]} tab
   * @param {Sandbox} sandbox
   */
  function openTab({ name, draw, inside }, sandbox) {
    const control = new AbortController()
    const signal = AbortSignal.any([view.signal, control.signal])
    const element = h('div', { class: 'content' })
    if (inside && !may('member'))
      fill(element, empty('This needs the member role', 'A viewer cannot reach into a sandbox.'))
    else if (inside && sandbox.lost)
      fill(element, empty('Its node is not answering', 'This page goes on if the node returns.'))
    else if (inside && sandbox.state === 'paused')
      fill(element, empty('This sandbox is paused', 'Resume it to reach into it.'))
    else fill(element, draw({ sandbox, signal, disrupt }))
    open.set(name, { element, close: () => control.abort() })
    panels.append(element)
  }

  function showTab() {
    const wanted = view.parts[1] ?? (may('member') ? 'terminal' : 'metrics')
    const tab = tabs.find(({ name }) => name === wanted) ?? tabs[0]
    update(navigation, tab.name, () =>
      tabs.map(({ name, title }) =>
        h('a', { href: `#${target}/${name}`, 'aria-current': name === tab.name && 'page' }, title),
      ),
    )
    closeTabs([tab.name, 'terminal'])
    if (sandbox && !watch.signal.aborted && !open.has(tab.name)) openTab(tab, sandbox)
    for (const [name, { element }] of open) element.hidden = name !== tab.name
  }

  function showEnded() {
    watch.abort()
    closeTabs()
    navigation.hidden = true
    fill(summary, badge('ended'))
    fill(actions)
    const back = h('a', { href: '#/sandboxes' }, 'Go to the sandboxes')
    const text = "It was killed or reached its deadline, or it is not this team's."
    fill(
      panels,
      h('div', { role: 'alert', class: 'card' }, empty('This sandbox is gone', text, back)),
    )
  }

  function startWatching() {
    watch = new AbortController()
    live(AbortSignal.any([view.signal, watch.signal]), async (signal) => {
      /** @type {Sandbox | undefined} */
      const latest = await get(target, signal).catch((error) => {
        if (statusOf(error) !== 404) throw error
      })
      if (!latest) return showEnded()
      if (sandbox && stateOf(sandbox) !== stateOf(latest)) closeTabs()
      sandbox = latest
      update(summary, latest, () => facts(latest))
      update(actions, latest.state, () => may('member') && drawActions(latest.state === 'paused'))
      showTab()
    })
  }

  /** @type {Tab['disrupt']} */
  async function disrupt(action) {
    watch.abort()
    closeTabs()
    try {
      await action()
    } finally {
      if (!view.signal.aborted) startWatching()
    }
  }

  async function kill() {
    await call('DELETE', target)
    // Not left to the hashchange event, before which the page would ask for the sandbox again.
    history.replaceState(null, '', '#/sandboxes')
    dispatchEvent(new HashChangeEvent('hashchange'))
    toast(`Killed ${id}.`)
  }

  /** @param {boolean} paused */
  function drawActions(paused) {
    const post = (/** @type {string} */ verb, body = {}) => call('POST', `${target}/${verb}`, body)
    const resume = () =>
      askLifetime('Resume', (timeout) => disrupt(() => post('connect', { timeout })))
    const extend = () => askLifetime('Set the deadline', (timeout) => post('timeout', { timeout }))
    const consequence = 'Its processes and files are lost. Its snapshots and volumes stay.'
    return [
      paused
        ? button('Resume', resume, { class: 'primary' })
        : [
            button('Deadline', extend),
            button('Fork', () => fork(target)),
            button('Pause', () => disrupt(() => post('pause'))),
          ],
      button('Kill', () => confirm('Kill', id, consequence, () => disrupt(kill)), {
        class: 'danger',
      }),
    ]
  }

  view.follow = (parts) => {
    view.parts = parts
    showTab()
  }
  startWatching()
  showTab()
  return [heading(h('span', { class: 'id' }, id), summary, actions), navigation, panels]
}

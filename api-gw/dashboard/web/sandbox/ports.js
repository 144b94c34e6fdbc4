import { portURL } from '../lib/api.js'
import { h, update } from '../lib/dom.js'
import { download } from '../lib/envd.js'
import { live } from '../lib/live.js'
import { button, card, empty } from '../lib/widgets.js'

const LISTENING = '0A'
const PORTS_MAX = 40

/**
 * @param {Sandbox} sandbox
 * @param {AbortSignal} signal
 */
async function listeningPorts(sandbox, signal) {
  const read = async (/** @type {string} */ file) => (await download(sandbox, file, signal)).text()
  // A kernel may have no IPv6.
  const tables = await Promise.all([read('/proc/net/tcp'), read('/proc/net/tcp6').catch(() => '')])
  const sockets = tables.flatMap((text) => text.split('\n')).map((line) => line.trim().split(/\s+/))
  const ports = sockets
    .filter((fields) => fields[3] === LISTENING)
    .map((fields) => parseInt(fields[1].split(':')[1], 16))
  return [...new Set(ports)].sort((a, b) => a - b).slice(0, PORTS_MAX)
}

/** @param {Tab} tab */
export function portsTab({ sandbox, signal }) {
  if (sandbox.network?.allowPublicTraffic === false) {
    const command = h('code', {}, `cubectl port-forward ${sandbox.sandboxID} PORT`)
    return empty('Its ports are private', ['A browser cannot send their token. Use ', command, '.'])
  }
  const port = h('input', {
    type: 'number',
    min: 1,
    max: 65535,
    required: true,
    placeholder: 'Port',
    'aria-label': 'Port',
  })
  const found = h('div', { class: 'row' })
  const preview = h(
    'div',
    {},
    empty('No preview', 'Start a server in the sandbox, then choose its port.'),
  )

  /** @param {number} number */
  function show(number) {
    port.valueAsNumber = number
    const src = `${portURL(sandbox.sandboxID, number)}/`
    // Its origin is never ours. Even so, it may not steer this tab or open a window.
    const allowed = 'allow-scripts allow-same-origin allow-forms allow-downloads'
    const link = h(
      'a',
      { href: src, target: '_blank', rel: 'noopener noreferrer' },
      'Open in a new tab',
    )
    const frame = h('iframe', { src, sandbox: allowed, title: `Port ${number} of the sandbox` })
    const tools = [link, button('Reload', () => show(number), { class: 'small' })]
    update(preview, performance.now(), () => card(h('span', { class: 'id' }, src), tools, frame))
  }

  live(signal, async (signal) => {
    const ports = await listeningPorts(sandbox, signal)
    update(found, ports, () => [
      h('small', {}, ports.length ? 'Listening:' : 'Nothing is listening.'),
      ports.map((number) => button(number, () => show(number))),
    ])
  })
  const form = h(
    'form',
    { class: 'row' },
    port,
    h('button', { class: 'primary' }, 'Preview'),
    found,
  )
  form.onsubmit = (event) => {
    event.preventDefault()
    show(port.valueAsNumber)
  }
  return [form, preview]
}

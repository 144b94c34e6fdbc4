import { messageOf, session, statusOf } from '../lib/api.js'
import { fill, h } from '../lib/dom.js'
import { rpc, stream } from '../lib/envd.js'
import { button, card, empty } from '../lib/widgets.js'
import { openTerminal } from './xterm.js'

const SERVICE = 'process.Process/'
/** Bytes of input that may wait for the shell to take them. */
const PENDING_MAX = 1 << 20

/** Names this browser tab's shell in a sandbox, so that it finds the same one again. */
function shellTag() {
  const tag =
    sessionStorage.getItem('shell') ?? `dashboard-${crypto.getRandomValues(new Uint32Array(1))}`
  sessionStorage.setItem('shell', tag)
  return tag
}

/**
 * @param {Tab} tab
 * @param {import('@xterm/xterm').Terminal} terminal
 * @param {HTMLElement} notice
 */
function attach({ sandbox, signal }, terminal, notice) {
  const process = { tag: shellTag() }
  const pty = (shrink = 0) => ({ size: { cols: terminal.cols - shrink, rows: terminal.rows } })
  let connected = false
  let typed = ''
  const overflow = h(
    'div',
    { class: 'notice bad' },
    h('span', {}, 'Input was dropped: at most 1 MiB can wait for the shell.'),
    button('Dismiss', () => fill(notice)),
  )
  /** Calls are made one after another, so that keys arrive in order. */
  let queue = Promise.resolve()
  /** Whether a call is already in the queue that will take what is typed now. */
  let sendQueued = false

  /**
   * A failure is left to the stream of output, which then ends too.
   * @param {string} method
   * @param {() => object | undefined} message
   */
  function tell(method, message) {
    queue = queue.then(async () => {
      if (method === 'SendInput') sendQueued = false
      const body = connected && message()
      if (body) await rpc(sandbox, SERVICE + method, { process, ...body }, signal).catch(() => {})
    })
  }

  /** @param {string} bytes one a character */
  function type(bytes) {
    if (typed.length + bytes.length > PENDING_MAX) {
      if (connected) fill(notice, overflow)
      return
    }
    typed += bytes
    if (sendQueued) return
    sendQueued = true
    tell('SendInput', () => {
      const input = typed && { pty: btoa(typed) }
      typed = ''
      return input ? { input } : undefined
    })
  }

  /**
   * Returns how the shell ended, if it did.
   * @param {string} method
   * @param {object} request
   */
  async function follow(method, request) {
    let status = ''
    for await (const { event } of stream(sandbox, SERVICE + method, request, signal)) {
      if (event.start) {
        connected = true
        type('')
        // A change of size makes a shell that was already there draw its prompt.
        if (method === 'Connect')
          for (const shrink of [1, 0]) tell('Update', () => ({ pty: pty(shrink) }))
      }
      if (event.end) {
        connected = false
        status = String(event.end.status)
      }
      const output = event.data?.pty
      if (output) {
        const bytes = Uint8Array.from(atob(output), (character) => character.charCodeAt(0))
        await new Promise((resolve) => terminal.write(bytes, () => resolve(undefined)))
      }
    }
    return status
  }

  function start() {
    const shell = { cmd: '/bin/bash', args: ['-l'], envs: { TERM: 'xterm-256color' } }
    return follow('Start', { process: shell, pty: pty(), ...process })
  }

  function reconnect() {
    return follow('Connect', { process }).catch((error) => {
      if (statusOf(error) !== 404) throw error
      return start()
    })
  }

  /** @param {() => Promise<string>} begin */
  async function run(begin) {
    fill(notice)
    let cause = ''
    const status = await begin().catch((error) => {
      if (statusOf(error) !== undefined) cause = messageOf(error)
    })
    connected = false
    const again = () => {
      typed = ''
      run(status ? start : reconnect)
      terminal.focus()
    }
    const text = status
      ? `The shell has ended (${status}).`
      : `The terminal is disconnected. ${cause}`
    const way = button(status ? 'New shell' : 'Reconnect', again)
    fill(notice, h('div', { class: 'notice' }, h('span', {}, text), way))
  }

  terminal.onData((text) =>
    type(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join('')),
  )
  terminal.onBinary(type)
  terminal.onResize(() => tell('Update', () => ({ pty: pty() })))
  run(reconnect)
}

/** @param {Tab} tab */
export function terminalTab(tab) {
  if (!session.hasTerminal) {
    const command = h('code', {}, `cubectl shell ${tab.sandbox.sandboxID}`)
    const script = h('code', {}, 'api-gw/dashboard/get-xterm')
    const text = ['Run ', script, ' and build it again. Meanwhile, use ', command, '.']
    return empty('This gateway was built without xterm.js', text)
  }
  const holder = h('div')
  const notice = h('div', { role: 'alert' })
  const reader = h('input', { type: 'checkbox' })

  openTerminal(holder, tab.signal).then(
    (terminal) => {
      reader.onchange = () => (terminal.options.screenReaderMode = reader.checked)
      terminal.attachCustomKeyEventHandler((event) => {
        if (!event.ctrlKey || event.key !== 'F6') return true
        event.preventDefault()
        reader.focus()
        return false
      })
      attach(tab, terminal, notice)
    },
    (error) => {
      const text = h('span', {}, `The terminal did not load: ${messageOf(error)}`)
      fill(
        notice,
        h(
          'div',
          { class: 'notice bad' },
          text,
          button('Reload', () => location.reload()),
        ),
      )
    },
  )
  const tools = [
    h('small', {}, h('kbd', {}, 'Ctrl+F6'), ' leaves the terminal'),
    h('label', { class: 'check' }, reader, 'Screen reader'),
  ]
  return [notice, card('Shell', tools, h('div', { class: 'screen' }, holder))]
}

import { messageOf } from './api.js'
import { fill, h } from './dom.js'
import { clock, plain } from './format.js'

const TOAST_MS = 6000

/** @param {string} text */
export function toast(text) {
  const element = h('div', { class: 'toast' }, text)
  document.getElementById('toasts')?.append(element)
  setTimeout(() => element.remove(), TOAST_MS)
}

/**
 * A button that is busy until its action ends, and tells of a failure.
 * @param {Child} label
 * @param {() => unknown} action
 * @param {Record<string, unknown>} attributes
 */
export function button(label, action, attributes = {}) {
  const element = h('button', { type: 'button', ...attributes }, label)
  element.onclick = async () => {
    // Not `disabled`, which would take the keyboard's focus from it.
    if (element.ariaDisabled) return
    element.ariaDisabled = 'true'
    try {
      await action()
    } catch (error) {
      if (!(error instanceof DOMException && error.name === 'AbortError')) toast(messageOf(error))
    }
    element.ariaDisabled = null
  }
  return element
}

/** @param {() => string} text */
export function copyButton(text) {
  // Browsers offer the clipboard only on HTTPS and on localhost.
  const copy = () => navigator.clipboard.writeText(text()).then(() => toast('Copied.'))
  return isSecureContext && button('Copy', copy, { class: 'small' })
}

/**
 * @param {Child} title
 * @param {Child} summary
 * @param {Child[]} actions
 */
export function heading(title, summary, ...actions) {
  return h(
    'header',
    { class: 'heading' },
    h('div', {}, h('h1', { tabindex: -1 }, title), h('p', {}, summary)),
    h('div', { class: 'row' }, actions),
  )
}

/**
 * @param {Child} title
 * @param {Child} tools
 * @param {Child[]} content
 */
export function card(title, tools, ...content) {
  const top = h('div', { class: 'bar' }, h('h2', {}, title), h('div', { class: 'row' }, tools))
  return h('section', { class: 'card' }, top, content)
}

/**
 * @param {string} title
 * @param {Child} text
 * @param {Child[]} actions
 */
export function empty(title, text, ...actions) {
  const ways = h('div', { class: 'row' }, actions)
  return h('div', { class: 'empty' }, h('strong', {}, title), h('p', {}, text), ways)
}

const tones = Object.entries({
  good: ['running', 'ready', 'allowed', 'added'],
  warn: ['paused', 'building', 'waiting', 'cordoned', 'held', 'modified'],
  bad: ['error', 'lost', 'silent', 'unreachable', 'denied', 'expired', 'removed'],
})

/** @param {string} state */
export function badge(state) {
  const tone = tones.find(([, states]) => states.includes(state))?.[0] ?? ''
  return h('span', { class: `badge ${tone}` }, state)
}

/**
 * @param {Record<string, string>} pairs
 * @param {number} most
 */
export function chips(pairs, most = Infinity) {
  const texts = Object.entries(pairs).map(([key, value]) => `${key}=${value}`)
  return h(
    'span',
    { class: 'chips' },
    texts.slice(0, most).map((text) => h('bdi', { title: text }, text)),
    texts.length > most && h('span', {}, `+${texts.length - most}`),
  )
}

/** @param {[string, Child][]} pairs */
export function figures(pairs) {
  const figure = (/** @type {[string, Child]} */ [name, value]) =>
    h('div', { class: 'card' }, h('dt', {}, name), h('dd', {}, value))
  return h('dl', { class: 'figures' }, pairs.map(figure))
}

/**
 * @param {string} label
 * @param {number} used
 * @param {number | undefined} limit
 * @param {(value: number) => string} format
 */
export function meter(label, used, limit, format) {
  return h(
    'div',
    { class: 'meter' },
    h('span', {}, format(used), h('small', {}, limit ? ` of ${format(limit)}` : ' · no limit')),
    !!limit && h('progress', { value: used, max: limit, 'aria-label': label }),
  )
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [hint]
 */
export function field(label, control, hint) {
  return h('label', { class: 'field' }, h('span', {}, label), control, hint && h('small', {}, hint))
}

/**
 * @param {string[][]} choices each a value and, if it differs, a label
 * @param {Record<string, unknown>} attributes
 */
export function select(choices, attributes = {}) {
  const options = choices.map(([value, label = value]) => h('option', { value }, label))
  return h('select', attributes, options)
}

/**
 * A log that stays at its end, unless the user has scrolled up.
 * @param {string} label
 * @param {string} nothing what to say while it has no entries
 */
export function logView(label, nothing) {
  const element = h('div', { class: 'log', role: 'region', 'aria-label': label, tabindex: 0 })
  let last = ''
  /** @param {LogEntry[]} entries */
  function show(entries) {
    const signature = JSON.stringify([entries.length, entries[0], entries.at(-1)])
    if (signature === last) return
    last = signature
    const atEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 8
    const lines = entries.map(({ timestamp, level, message }) =>
      h(
        'div',
        { 'data-level': level },
        h('span', {}, clock(timestamp)),
        h('span', {}, level),
        h('bdi', {}, plain(message)),
      ),
    )
    fill(element, lines.length ? lines : nothing)
    if (atEnd) element.scrollTop = element.scrollHeight
  }
  return { element, show }
}

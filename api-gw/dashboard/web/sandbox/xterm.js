// Loads xterm.js, which the build takes from its package, and fits it to the page's policy.

import { h } from '../lib/dom.js'

// xterm.js writes <style> elements, and style attributes on spans. The Content-Security-Policy
// refuses both, so the next two send the same rules through the CSS object model.

/** @param {string} tag */
function createElement(tag) {
  if (tag !== 'style') return document.createElement(tag)
  const sheet = new CSSStyleSheet()
  document.adoptedStyleSheets.push(sheet)
  const remove = () =>
    (document.adoptedStyleSheets = document.adoptedStyleSheets.filter((other) => other !== sheet))
  return Object.defineProperties(h('template'), {
    textContent: { set: sheet.replaceSync.bind(sheet) },
    remove: { value: remove },
  })
}

/** @type {Element['setAttribute']} */
HTMLSpanElement.prototype.setAttribute = function (name, value) {
  if (name === 'style') this.style.cssText = value
  else Element.prototype.setAttribute.call(this, name, value)
}

const documentOverride = new Proxy(document, {
  get(target, name) {
    const value = name === 'createElement' ? createElement : Reflect.get(target, name)
    return typeof value === 'function' ? value.bind(target) : value
  },
})

/** @type {Promise<unknown> | undefined} */
let styled

function loadStyle() {
  return new Promise((resolve) => {
    const link = h('link', { rel: 'stylesheet', href: 'xterm/xterm.css' })
    link.onload = link.onerror = resolve
    document.head.append(link)
  })
}

/**
 * A terminal that fills `holder`, until `signal` aborts.
 * @param {HTMLElement} holder
 * @param {AbortSignal} signal
 */
export async function openTerminal(holder, signal) {
  await Promise.all([
    import(new URL('xterm/xterm.js', document.baseURI).href),
    (styled ??= loadStyle()),
  ])
  signal.throwIfAborted()
  /** @type {import('@xterm/xterm').Terminal} */
  const terminal = new (Reflect.get(globalThis, 'Terminal'))({
    documentOverride,
    fontFamily: getComputedStyle(holder).fontFamily,
    fontSize: 13,
    lineHeight: 1.2,
    scrollback: 5000,
    minimumContrastRatio: 4.5,
    theme: { background: '#0f1117', foreground: '#e4e6ee' },
  })
  terminal.open(holder)

  function fit() {
    const screen = holder.querySelector('.xterm-screen')?.getBoundingClientRect()
    if (!screen?.width || !screen.height) return
    const scrollbar = 16
    terminal.resize(
      Math.floor(((holder.clientWidth - scrollbar) * terminal.cols) / screen.width),
      Math.floor((holder.clientHeight * terminal.rows) / screen.height),
    )
  }

  const observer = new ResizeObserver(fit)
  observer.observe(holder)
  fit()
  signal.addEventListener('abort', () => {
    observer.disconnect()
    // It does not cancel its timer and frame, which fail if they run after this.
    setTimeout(() => requestAnimationFrame(() => setTimeout(() => terminal.dispose())))
  })
  return terminal
}

// The only way that elements are made. A string is always a text node, never markup.

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten)
  if (child === false || child === null || child === undefined) return []
  return [child instanceof Node ? child : String(child)]
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, unknown>} attributes `onclick` and the like are listeners
 * @param {Child[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name.slice(2), (e) => value(e))
    else if (value === true) element.setAttribute(name, '')
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value))
  }
  return fill(element, children)
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, unknown>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children)
}

/**
 * @param {string} tag
 * @param {Record<string, unknown>} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children)
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...flatten(children))
  return element
}

/** @type {WeakMap<Element, string>} */
const shown = new WeakMap()

/**
 * Draws again only if `data` has changed, and keeps the keyboard's place: on the same control under
 * the same `data-key`, or else on the element itself.
 * @param {HTMLElement} element
 * @param {unknown} data
 * @param {() => Child} draw
 */
export function update(element, data, draw) {
  const signature = JSON.stringify(data)
  if (shown.get(element) === signature) return
  shown.set(element, signature)
  const focused = element.contains(document.activeElement) && document.activeElement
  const place = focused && placeOf(focused)
  fill(element, draw())
  if (!focused || focused.isConnected) return
  const same = [...element.querySelectorAll('a, button')].find((e) => placeOf(e) === place)
  const next = same instanceof HTMLElement ? same : element
  if (next === element) element.tabIndex = -1
  next.focus({ preventScroll: true })
}

/** @param {Element} control */
function placeOf(control) {
  return `${control.closest('[data-key]')?.getAttribute('data-key')} ${control.textContent}`
}

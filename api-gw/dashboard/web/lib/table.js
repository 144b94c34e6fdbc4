import { ROWS_MAX } from './api.js'
import { h, update } from './dom.js'
import { number } from './format.js'
import { live } from './live.js'
import { empty } from './widgets.js'

const PAGE_ROWS = 50

/**
 * @template Row
 * @typedef {object} TableOptions
 * @property {string} noun what the rows are, in the plural
 * @property {Column<Row>[]} columns
 * @property {(row: Row) => string} key
 * @property {(row: Row) => string} [text] what a search looks through; by default the key
 * @property {Child} nothing what to say when there are no rows
 * @property {Child} [tools]
 */

/**
 * A table with a search box. Only one page of its rows is in the document, however many it has.
 * @template Row
 * @param {TableOptions<Row>} options
 */
export function table({ noun, columns, key, text = key, nothing, tools }) {
  /** @type {Row[]} */
  let rows = []
  let page = 0
  const search = h('input', {
    type: 'search',
    placeholder: 'Search',
    'aria-label': `Search ${noun}`,
  })
  const body = h('div', { class: 'scroll' }, empty('Loading…', ''))
  const count = h('span')
  const previous = h(
    'button',
    { type: 'button', class: 'small', onclick: () => step(-1) },
    'Previous',
  )
  const next = h('button', { type: 'button', class: 'small', onclick: () => step(1) }, 'Next')
  const pager = h('div', { class: 'row' }, previous, next)
  const foot = h('div', { class: 'bar foot', hidden: true }, count, pager)
  search.oninput = () => turn(0)

  /** @param {Row[]} visible */
  function draw(visible) {
    if (!rows.length) return empty(`No ${noun}`, nothing)
    if (!visible.length) return empty(`No ${noun} match`, 'Try other words.')
    const titles = columns.map(({ title, kind }) =>
      h('th', { class: kind }, h('span', { class: kind === 'actions' && 'unseen' }, title)),
    )
    const lines = visible.map((row) =>
      h(
        'tr',
        { 'data-key': key(row) },
        columns.map(({ cell, kind }) => h('td', { class: kind }, cell(row))),
      ),
    )
    const head = h('thead', {}, h('tr', {}, titles))
    return h('table', { 'aria-label': noun }, head, h('tbody', {}, lines))
  }

  /** @param {number} wanted */
  function turn(wanted) {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean)
    const matches = (/** @type {string} */ all) => words.every((word) => all.includes(word))
    const found = words.length ? rows.filter((row) => matches(text(row).toLowerCase())) : rows
    const last = Math.max(0, Math.ceil(found.length / PAGE_ROWS) - 1)
    page = Math.max(0, Math.min(wanted, last))
    const first = page * PAGE_ROWS
    const visible = found.slice(first, first + PAGE_ROWS)
    update(body, [visible, !rows.length], () => draw(visible))
    count.textContent =
      `${number(first + 1)}–${number(first + visible.length)} of ${number(found.length)}` +
      (rows.length === ROWS_MAX ? `, among the first ${number(ROWS_MAX)}` : '')
    foot.hidden = !found.length
    pager.hidden = last === 0
    previous.ariaDisabled = page === 0 ? 'true' : null
    next.ariaDisabled = page === last ? 'true' : null
  }

  /** @param {number} pages */
  function step(pages) {
    turn(page + pages)
    top.scrollIntoView({ block: 'nearest' })
  }

  const top = h('div', { class: 'bar' }, search, h('div', { class: 'row' }, tools))
  return {
    element: h('div', { class: 'card' }, top, body, foot),
    /** @param {Row[]} latest */
    show(latest) {
      rows = latest
      turn(page)
    },
    /** Forgets the search and the page. */
    reset() {
      search.value = ''
      page = 0
    },
  }
}

/**
 * A table that keeps itself up to date.
 * @template Row
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<Row[]>} load
 * @param {TableOptions<Row>} options
 */
export function liveTable(signal, load, options) {
  const { element, show } = table(options)
  return { element, refresh: live(signal, async (signal) => show(await load(signal))) }
}

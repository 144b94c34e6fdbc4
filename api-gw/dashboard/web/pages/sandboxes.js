import { list, may, path } from '../lib/api.js'
import { h, update } from '../lib/dom.js'
import { mebibytes, number, size, time } from '../lib/format.js'
import { live } from '../lib/live.js'
import { table } from '../lib/table.js'
import { badge, button, chips, figures, heading, select } from '../lib/widgets.js'
import { createSandbox } from './create.js'

/** @param {string} id */
export const sandboxLink = (id) => h('a', { class: 'id', href: path`#/sandboxes/${id}` }, id)

/** @param {Sandbox} sandbox */
export const stateOf = (sandbox) => (sandbox.lost ? 'lost' : sandbox.state)

/** @param {Sandbox} sandbox */
export const originOf = (sandbox) => sandbox.alias ?? sandbox.templateID

/** @type {Column<Sandbox>[]} */
const columns = [
  { title: 'Sandbox', cell: (row) => sandboxLink(row.sandboxID) },
  { title: 'State', cell: (row) => badge(stateOf(row)) },
  { title: 'Template', cell: originOf },
  { title: 'Size', cell: size },
  { title: 'Metadata', cell: (row) => chips(row.metadata, 2) },
  { title: 'Started', cell: (row) => time(row.startedAt) },
  { title: 'Deadline', cell: (row) => (row.state === 'paused' ? '–' : time(row.endAt)) },
]

/** @param {Sandbox} row */
function searchText(row) {
  const pairs = Object.entries(row.metadata).map((pair) => pair.join('='))
  return [row.sandboxID, originOf(row), row.clientID, ...pairs].join(' ')
}

/** @param {Sandbox[]} all */
function summarise(all) {
  const running = all.filter((row) => row.state === 'running')
  const sum = (/** @type {'cpuCount' | 'memoryMB'} */ key) =>
    running.reduce((total, row) => total + row[key], 0)
  return figures([
    ['Running', number(running.length)],
    ['Paused', number(all.filter((row) => row.state === 'paused').length)],
    ['CPUs reserved', number(sum('cpuCount'))],
    ['Memory reserved', mebibytes(sum('memoryMB'))],
  ])
}

/** @param {View} view */
export function sandboxesPage({ signal }) {
  /** @type {Sandbox[]} */
  let all = []
  const summary = h('div')
  const states = [
    ['', 'Any state'],
    ['running', 'Running'],
    ['paused', 'Paused'],
  ]
  const state = select(states, { 'aria-label': 'State', onchange: show })
  const rows = table({
    noun: 'sandboxes',
    columns,
    key: (row) => row.sandboxID,
    text: searchText,
    nothing: 'Those that you or your SDK code create appear here.',
    tools: state,
  })

  function show() {
    rows.show(all.filter((row) => !state.value || row.state === state.value))
    const drawn = summarise(all)
    update(summary, drawn.textContent, () => drawn)
  }

  live(signal, async (signal) => {
    all = await list('/v2/sandboxes', signal)
    show()
  })
  const create = may('member') && button('New sandbox', () => createSandbox(), { class: 'primary' })
  return [heading('Sandboxes', 'Running and paused, newest first.', create), summary, rows.element]
}

// The tabs that only watch: metrics, the log and the network audit.

import { get, path } from '../lib/api.js'
import { chart } from '../lib/chart.js'
import { h, update } from '../lib/dom.js'
import { bytes, clock, number } from '../lib/format.js'
import { live } from '../lib/live.js'
import { liveTable } from '../lib/table.js'
import { badge, card, empty, logView } from '../lib/widgets.js'

/** @param {Metric[]} samples */
function drawPlots(samples) {
  const last = samples.at(-1)
  if (!last) return empty('No samples yet', 'The node takes one every few seconds while it runs.')
  const percent = (/** @type {number} */ value) => `${number(value)}%`
  const plots = /** @type {const} */ ([
    ['CPU', 'cpuUsedPct', 100, percent],
    ['Memory', 'memUsed', last.memTotal, bytes],
    ['Disk', 'diskUsed', last.diskTotal, bytes],
  ])
  return plots.map(([title, key, top, format]) => {
    const points = samples.map((sample) => ({
      at: Date.parse(sample.timestamp),
      value: sample[key],
    }))
    const plot = chart({ title, points, top, format, formatTime: clock })
    return card(title, h('strong', {}, format(last[key])), plot)
  })
}

/** @param {Tab} tab */
export function metricsTab({ sandbox, signal }) {
  const plots = h('div', { class: 'plots' })
  live(signal, async (signal) => {
    const samples = await get(path`/sandboxes/${sandbox.sandboxID}/metrics`, signal)
    update(plots, samples, () => drawPlots(samples))
  })
  return plots
}

/** @param {Tab} tab */
export function logsTab({ sandbox, signal }) {
  const log = logView("The sandbox's log", 'Nothing has been logged.')
  const search = h('input', {
    type: 'search',
    placeholder: 'Search',
    'aria-label': 'Search the log',
  })
  search.oninput = live(signal, async (signal) => {
    const target = path`/v2/sandboxes/${sandbox.sandboxID}/logs?direction=backward&search=${search.value}`
    log.show((await get(target, signal)).logs.reverse())
  })
  return card('Events and commands', search, log.element)
}

/** @param {Connection} row */
const destination = (row) => `${row.host || row.address || ''}${row.port ? `:${row.port}` : ''}`

/** @param {Connection} row */
const verdict = (row) => (row.allowed ? 'allowed' : 'denied')

/** @type {Column<Connection>[]} */
const columns = [
  { title: 'Time', cell: (row) => clock(row.time) },
  { title: 'Verdict', cell: (row) => badge(verdict(row)) },
  { title: 'Protocol', cell: (row) => row.protocol },
  { title: 'Destination', cell: (row) => h('span', { class: 'id' }, destination(row)) },
  { title: 'Rule', cell: (row) => [row.rule, !!row.error && h('small', {}, ` ${row.error}`)] },
  { title: 'Sent', kind: 'number', cell: (row) => bytes(row.sent) },
  { title: 'Received', kind: 'number', cell: (row) => bytes(row.received) },
]

/** @param {Tab} tab */
export function networkTab({ sandbox, signal }) {
  const target = path`/sandboxes/${sandbox.sandboxID}/network/log?limit=1000`
  /** @type {(signal: AbortSignal) => Promise<Connection[]>} */
  const load = async (signal) => (await get(target, signal)).reverse()
  return liveTable(signal, load, {
    noun: 'connections',
    columns,
    key: (row) => `${destination(row)} ${verdict(row)} ${row.protocol} ${row.rule}`,
    nothing: 'Each look-up and connection that the sandbox tries is recorded here.',
  }).element
}

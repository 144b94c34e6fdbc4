import { get, may, path, session } from '../lib/api.js'
import { chart } from '../lib/chart.js'
import { h, update } from '../lib/dom.js'
import { mebibytes, number } from '../lib/format.js'
import { live } from '../lib/live.js'
import { table } from '../lib/table.js'
import { card, figures, heading, meter, select } from '../lib/widgets.js'

const HOUR_MS = 3600000
const REFRESH_MS = 10000

const measures = /** @type {const} */ ([
  ['CPU-hours', 'cpuSeconds'],
  ['GiB-hours', 'gibSeconds'],
  ['Sandbox-hours', 'sandboxSeconds'],
])

const quotas = /** @type {const} */ ([
  ['Running sandboxes', 'sandboxes', number],
  ['CPUs', 'cpus', number],
  ['Memory', 'memoryMB', mebibytes],
  ['Storage', 'storageMB', mebibytes],
])

/** @param {number} seconds */
const hours = (seconds) =>
  (seconds / 3600).toLocaleString(
    'en',
    seconds < 3600 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 1 },
  )

/**
 * @param {Usage} usage
 * @param {boolean} daily
 */
function drawPlots(usage, daily) {
  const formatTime = (/** @type {number} */ at) =>
    daily
      ? new Date(at).toLocaleDateString('en', { month: 'short', day: 'numeric', timeZone: 'UTC' })
      : new Date(at).toLocaleString('en', {
          weekday: 'short',
          hour: '2-digit',
          minute: '2-digit',
          hourCycle: 'h23',
        })
  return measures.map(([title, key]) => {
    const points = usage.steps.map((step) => ({ at: Date.parse(step.start), value: step[key] }))
    const top = Math.max(...points.map((point) => point.value)) || 3600
    const plot = chart({ title, points, top, format: hours, formatTime, bars: true })
    return card(title, h('strong', {}, hours(usage[key])), plot)
  })
}

/** @param {View} view */
export function usagePage({ signal }) {
  const periods = [
    ['24', 'Last 24 hours'],
    ['168', 'Last 7 days'],
    ['720', 'Last 30 days'],
  ]
  const period = select(periods, { 'aria-label': 'Period' })
  const limits = h('div')
  const plots = h('div', { class: 'plots' })
  /** @type {Column<Usage>[]} */
  const columns = [{ title: 'Team', cell: (row) => h('strong', {}, row.teamID) }]
  for (const [title, key] of measures)
    columns.push({ title, kind: 'number', cell: (row) => hours(row[key]) })
  const teams = table({ noun: 'teams', columns, key: (row) => row.teamID, nothing: '' })

  period.onchange = live(
    signal,
    async (signal) => {
      const start = new Date(Date.now() - Number(period.value) * HOUR_MS).toISOString()
      const daily = period.value !== '24'
      const range = path`?start=${start}&step=${daily ? 'day' : 'hour'}`
      const own = path`/teams/${session.team}`
      const [team, usage] = await Promise.all([
        get(own, signal),
        get(`${own}/usage${range}`, signal),
      ])
      update(limits, team, () =>
        figures(
          quotas.map(([title, key, format]) => [
            title,
            meter(title, team.usage[key], team.quota[key], format),
          ]),
        ),
      )
      update(plots, usage, () => drawPlots(usage, daily))
      if (may('operator')) teams.show(await get(`/usage${range}`, signal))
    },
    REFRESH_MS,
  )
  const summary = [
    h('strong', {}, session.team),
    ': what it holds now, against its quotas, and what it has used.',
  ]
  return [heading('Usage', summary, period), limits, plots, may('operator') && teams.element]
}

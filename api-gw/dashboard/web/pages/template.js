// One template: its builds, and the log of one of them.

import { call, get, list, may, path, statusOf } from '../lib/api.js'
import { confirm } from '../lib/dialog.js'
import { fill, h, update } from '../lib/dom.js'
import { size, time } from '../lib/format.js'
import { live } from '../lib/live.js'
import { table } from '../lib/table.js'
import { badge, button, card, empty, heading, logView } from '../lib/widgets.js'
import { createSandbox } from './create.js'
import { templateName } from './templates.js'

const LINES_MAX = 5000
const LINES_PAGE = 100

/**
 * Reads what is new in a build's log. The oldest lines make way.
 * @param {string} target
 * @param {{entries: LogEntry[], offset: number}} log
 * @param {AbortSignal} signal
 * @returns {Promise<string | undefined>} why the build failed
 */
async function readOn(target, log, signal) {
  for (;;) {
    const status = await get(
      target + path`/status?logsOffset=${log.offset}&limit=${LINES_PAGE}`,
      signal,
    )
    log.offset += status.logEntries.length
    log.entries = [...log.entries, ...status.logEntries].slice(-LINES_MAX)
    if (status.logEntries.length < LINES_PAGE) return status.reason?.message
  }
}

/** @param {View} view */
export function templatePage(view) {
  const [id] = view.parts
  const target = path`/templates/${id}`
  const title = h('span', {}, id)
  const summary = h('span', { class: 'facts' })
  const logTitle = h('span', {}, 'Build log')
  const failure = h('div')
  const lines = logView('The build log', 'This build has logged nothing.')
  let log = { build: '', entries: /** @type {LogEntry[]} */ ([]), offset: 0 }

  /** @type {Column<Build>[]} */
  const columns = [
    {
      title: 'Build',
      cell: (row) =>
        h('a', { class: 'id', href: `#${target}${path`/${row.buildID}`}` }, row.buildID),
    },
    { title: 'Status', cell: (row) => badge(row.status) },
    { title: 'Tags', cell: (row) => row.tags.join(', ') },
    { title: 'Started', cell: (row) => time(row.createdAt) },
  ]
  const builds = table({ noun: 'builds', columns, key: (row) => row.buildID, nothing: '' })
  const body = h(
    'div',
    { class: 'content' },
    failure,
    card(logTitle, null, lines.element),
    builds.element,
  )

  const watch = new AbortController()
  const refresh = live(AbortSignal.any([view.signal, watch.signal]), async (signal) => {
    /** @type {Template | undefined} */
    const template = await get(`/v2${target}`, signal).catch((error) => {
      if (statusOf(error) !== 404) throw error
    })
    if (!template) {
      watch.abort()
      return fill(
        body,
        empty('This template is gone', h('a', { href: '#/templates' }, 'Go to the templates')),
      )
    }
    title.textContent = templateName(template)
    update(summary, template, () => [badge(template.buildStatus), h('span', {}, size(template))])
    const all = await list(`${target}/builds`, signal)
    builds.show(all)
    const build = view.parts[1] ?? all[0]?.buildID
    if (!build) return
    if (log.build !== build) log = { build, entries: [], offset: 0 }
    const reason = await readOn(target + path`/builds/${build}`, log, signal)
    logTitle.textContent = `Log of build ${build}`
    lines.show(log.entries)
    update(failure, reason ?? '', () => !!reason && h('div', { class: 'notice bad' }, reason))
  })
  view.follow = (parts) => {
    view.parts = parts
    refresh()
  }

  const remove = () =>
    confirm(
      'Delete',
      title.textContent ?? id,
      'Sandboxes that were made from it go on.',
      async () => {
        await call('DELETE', target)
        watch.abort()
        location.hash = '#/templates'
      },
    )
  const actions = may('member') && [
    button('New sandbox', () => createSandbox(title.textContent ?? id), { class: 'primary' }),
    button('Delete', remove, { class: 'danger' }),
  ]
  return [heading(title, summary, actions), body]
}

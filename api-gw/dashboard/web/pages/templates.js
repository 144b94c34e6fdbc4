import { list, may, path } from '../lib/api.js'
import { h } from '../lib/dom.js'
import { number, size, time } from '../lib/format.js'
import { liveTable } from '../lib/table.js'
import { badge, button, heading } from '../lib/widgets.js'
import { createSandbox } from './create.js'

/** @param {Template} template */
export const templateName = (template) => template.names[0] ?? template.templateID

/** @type {(signal?: AbortSignal) => Promise<Template[]>} */
export const loadTemplates = (signal) => list('/v2/templates', signal)

/** @type {Column<Template>[]} */
const columns = [
  {
    title: 'Template',
    cell: (row) =>
      row.isDefault
        ? h('strong', {}, templateName(row))
        : h('a', { href: path`#/templates/${row.templateID}` }, templateName(row)),
  },
  { title: 'Build', cell: (row) => badge(row.buildStatus) },
  {
    title: 'Kind',
    cell: (row) => (row.isDefault ? 'Built in' : row.public ? 'Public' : 'Private'),
  },
  { title: 'Size', cell: size },
  {
    title: 'Starts',
    kind: 'number',
    cell: (row) => (row.isDefault ? '–' : number(row.spawnCount)),
  },
  { title: 'Updated', cell: (row) => (row.isDefault ? '–' : time(row.updatedAt)) },
  {
    title: 'Actions',
    kind: 'actions',
    cell: (row) =>
      may('member') &&
      button('New sandbox', () => createSandbox(templateName(row)), {
        class: 'small',
      }),
  },
]

/** @param {View} view */
export function templatesPage({ signal }) {
  const rows = liveTable(signal, loadTemplates, {
    noun: 'templates',
    columns,
    key: (row) => row.templateID,
    text: (row) => `${row.templateID} ${row.names}`,
    nothing: '',
  })
  const summary = [
    'What sandboxes start from. Make one with ',
    h('code', {}, 'cubectl template build'),
    '.',
  ]
  return [heading('Templates', summary), rows.element]
}

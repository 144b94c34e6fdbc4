import { call, get, may, path } from '../lib/api.js'
import { confirm, dialog } from '../lib/dialog.js'
import { h } from '../lib/dom.js'
import { mebibytes, time } from '../lib/format.js'
import { liveTable } from '../lib/table.js'
import { button, field, heading } from '../lib/widgets.js'

/** @param {View} view */
export function volumesPage({ signal }) {
  async function create() {
    const name = h('input', { required: true, spellcheck: 'false' })
    const size = h('input', { type: 'number', min: 1 })
    await dialog({
      title: 'New volume',
      content: [
        field('Name', name),
        field('Size in MiB', size, "Leave it empty for the cluster's default."),
      ],
      action: 'Create',
      submit: () =>
        call('POST', '/volumes', {
          name: name.value.trim(),
          sizeMB: size.valueAsNumber || undefined,
        }),
    })
    await rows.refresh()
  }

  /** @param {Volume} row */
  async function remove(row) {
    const submit = () => call('DELETE', path`/volumes/${row.volumeID}`)
    await confirm('Delete', row.name, 'Its files are lost.', submit)
    await rows.refresh()
  }

  /** @type {Column<Volume>[]} */
  const columns = [
    { title: 'Volume', cell: (row) => h('strong', {}, row.name) },
    { title: 'ID', cell: (row) => h('span', { class: 'id' }, row.volumeID) },
    { title: 'Size', kind: 'number', cell: (row) => mebibytes(row.sizeMB) },
    { title: 'Created', cell: (row) => time(row.createdAt) },
    {
      title: 'Actions',
      kind: 'actions',
      cell: (row) =>
        may('member') && button('Delete', () => remove(row), { class: 'small danger' }),
    },
  ]
  const rows = liveTable(signal, (signal) => get('/volumes', signal), {
    noun: 'volumes',
    columns,
    key: (row) => row.volumeID,
    text: (row) => `${row.volumeID} ${row.name}`,
    nothing: 'A sandbox mounts one when it is created.',
  })
  const action = may('member') && button('New volume', create, { class: 'primary' })
  return [
    heading('Volumes', 'Files that outlive sandboxes, and that several can share.', action),
    rows.element,
  ]
}

import { call, list, may, path } from '../lib/api.js'
import { confirm } from '../lib/dialog.js'
import { h } from '../lib/dom.js'
import { bytes, time } from '../lib/format.js'
import { liveTable } from '../lib/table.js'
import { badge, button, heading } from '../lib/widgets.js'
import { createSandbox } from './create.js'
import { sandboxLink } from './sandboxes.js'

/**
 * Without the team and the default tag.
 * @param {Snapshot} snapshot
 */
export const snapshotName = (snapshot) =>
  snapshot.names[0]?.replace(/^[^/]*\/|:default$/g, '') ?? snapshot.id

/** @param {View} view */
export function snapshotsPage({ signal }) {
  /** @param {Snapshot} row */
  async function remove(row) {
    const submit = () => call('DELETE', path`/snapshots/${row.id}`)
    await confirm('Delete', snapshotName(row), 'Sandboxes that were made from it go on.', submit)
    await rows.refresh()
  }

  /** @type {Column<Snapshot>[]} */
  const columns = [
    { title: 'Snapshot', cell: (row) => h('strong', {}, snapshotName(row)) },
    { title: 'Holds', cell: (row) => badge(row.savedState) },
    { title: 'Of sandbox', cell: (row) => sandboxLink(row.sandboxID) },
    { title: 'Size', kind: 'number', cell: (row) => bytes(row.sizeBytes) },
    { title: 'Taken', cell: (row) => time(row.createdAt) },
    {
      title: 'Actions',
      kind: 'actions',
      cell: (row) =>
        may('member') && [
          button('New sandbox', () => createSandbox(row.id), {
            class: 'small',
          }),
          button('Delete', () => remove(row), { class: 'small danger' }),
        ],
    },
  ]
  const rows = liveTable(signal, (signal) => list('/snapshots', signal), {
    noun: 'snapshots',
    columns,
    key: (row) => row.id,
    text: (row) => `${row.id} ${row.names} ${row.sandboxID}`,
    nothing: "Save one from a sandbox's Checkpoints tab.",
  })
  return [heading('Snapshots', 'Saved states of sandboxes, which outlive them.'), rows.element]
}

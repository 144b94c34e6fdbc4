import { call, get, may, path } from '../lib/api.js'
import { confirm, dialog } from '../lib/dialog.js'
import { h, update } from '../lib/dom.js'
import { bytes, time } from '../lib/format.js'
import { live } from '../lib/live.js'
import { table } from '../lib/table.js'
import { badge, button, card, empty, field, toast } from '../lib/widgets.js'
import { createSandbox } from '../pages/create.js'
import { snapshotName } from '../pages/snapshots.js'

/**
 * Nested lists. A line of descent stays in one list, and the others branch off it, so that a long
 * history does not run off to the right.
 * @param {Snapshot[]} snapshots oldest first
 * @param {(snapshot: Snapshot) => Child} draw
 */
function tree(snapshots, draw) {
  const known = new Set(snapshots.map(({ id }) => id))
  const children = Map.groupBy(snapshots, ({ parentID = '' }) =>
    known.has(parentID) ? parentID : '',
  )

  /**
   * @param {Snapshot} first
   * @returns {HTMLElement}
   */
  function descent(first) {
    const items = []
    for (let next = [first]; next.length; ) {
      const snapshot = next[next.length - 1]
      next = children.get(snapshot.id) ?? []
      items.push(h('li', {}, draw(snapshot), next.slice(0, -1).map(descent)))
    }
    return h('ol', { class: 'tree' }, items)
  }

  return children.get('')?.map(descent)
}

/** @param {Tab} tab */
export function checkpointsTab({ sandbox, signal, disrupt }) {
  const target = path`/sandboxes/${sandbox.sandboxID}`
  const running = sandbox.state === 'running'
  const history = h('div', { class: 'history' })

  async function take() {
    const name = h('input', { spellcheck: 'false' })
    await dialog({
      title: 'New checkpoint',
      content: field('Name', name, 'Optional. The sandbox goes on running.'),
      action: 'Save',
      submit: () => call('POST', `${target}/snapshots`, { name: name.value.trim() || undefined }),
    })
    await refresh()
  }

  /** @param {Snapshot} snapshot */
  async function compare(snapshot) {
    /** @type {Column<{path: string, change: string}>[]} */
    const columns = [
      { title: 'Change', cell: (row) => badge(row.change) },
      { title: 'Path', cell: (row) => h('bdi', { class: 'id' }, row.path) },
    ]
    const changes = table({ noun: 'changes', columns, key: (row) => row.path, nothing: '' })
    changes.show(await get(target + path`/diff?snapshotID=${snapshot.id}`))
    await dialog({ title: `Changes since ${snapshotName(snapshot)}`, content: changes.element })
  }

  /** @param {Snapshot} snapshot */
  function rollBack(snapshot) {
    const consequence = 'What has changed since is lost, unless another checkpoint holds it.'
    return confirm('Roll back', `to ${snapshotName(snapshot)}`, consequence, async () => {
      await disrupt(() => call('POST', `${target}/rollback`, { snapshotID: snapshot.id }))
      toast(`Rolled back to ${snapshotName(snapshot)}.`)
    })
  }

  /**
   * @param {Snapshot} snapshot
   * @param {boolean} isHead
   */
  function drawOne(snapshot, isHead) {
    const small = { class: 'small' }
    const about = [
      time(snapshot.createdAt),
      ` · ${snapshot.savedState} · ${bytes(snapshot.sizeBytes)}`,
    ]
    return h(
      'div',
      { class: isHead ? 'point head' : 'point', 'data-key': snapshot.id },
      h('strong', {}, snapshotName(snapshot)),
      isHead && badge('head'),
      h('small', { class: 'grow' }, about),
      may('member') && [
        running && button('Changes', () => compare(snapshot), small),
        button('New sandbox', () => createSandbox(snapshot.id), small),
        running && button('Roll back', () => rollBack(snapshot), small),
      ],
    )
  }

  const refresh = live(signal, async (signal) => {
    /** @type {{snapshots: Snapshot[], head?: string}} */
    const { snapshots, head } = await get(`${target}/history`, signal)
    update(history, [snapshots, head], () =>
      snapshots.length
        ? tree(snapshots, (snapshot) => drawOne(snapshot, snapshot.id === head))
        : empty(
            'No checkpoints',
            'Save one to roll back to it, or to start other sandboxes from it.',
          ),
    )
  })
  const tools = may('member') && running && button('New checkpoint', take, { class: 'primary' })
  return card('History', tools, history)
}

import { get } from '../lib/api.js'
import { h } from '../lib/dom.js'
import { mebibytes, number } from '../lib/format.js'
import { liveTable } from '../lib/table.js'
import { badge, chips, heading, meter } from '../lib/widgets.js'

/** @param {ClusterNode} node */
const stateOf = (node) => (node.cordoned && node.state === 'ready' ? 'cordoned' : node.state)

/**
 * @param {string} title
 * @param {string} key
 * @returns {Column<ClusterNode>}
 */
function load(title, key, format = number) {
  return {
    title,
    cell: (row) => row.usage && meter(title, row.usage[key], row.capacity?.[key], format),
  }
}

/** @type {Column<ClusterNode>[]} */
const columns = [
  { title: 'Node', cell: (row) => [h('strong', {}, row.nodeID), ' ', h('small', {}, row.address)] },
  { title: 'State', cell: (row) => [badge(stateOf(row)), ' ', row.held && badge('held')] },
  { title: 'Backend', cell: (row) => row.backend },
  load('Sandboxes', 'sandboxes'),
  load('CPUs', 'cpus'),
  load('Memory', 'memoryMB', mebibytes),
  { title: 'Paused', kind: 'number', cell: (row) => row.usage && number(row.usage.paused) },
  { title: 'Labels', cell: (row) => chips(row.labels ?? {}, 2) },
]

/** @param {View} view */
export function nodesPage({ signal }) {
  const rows = liveTable(signal, (signal) => get('/nodes', signal), {
    noun: 'nodes',
    columns,
    key: (row) => row.nodeID,
    text: (row) =>
      [row.nodeID, row.backend, stateOf(row), Object.entries(row.labels ?? {})].join(' '),
    nothing: 'No node has registered.',
  })
  return [
    heading('Nodes', 'The machines that run sandboxes, and what each has reserved.'),
    rows.element,
  ]
}

import { svg } from './dom.js'

const paths = {
  sandboxes: 'M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9',
  playground: 'M8 7l-5 5 5 5M16 7l5 5-5 5M13.5 5l-3 14',
  templates: 'M12 3l9 5-9 5-9-5zM3 12l9 5 9-5M3 16l9 5 9-5',
  snapshots: 'M4 8h3l2-3h6l2 3h3v11H4zM15 13a3 3 0 1 1-6 0 3 3 0 0 1 6 0',
  volumes: 'M4 6c0-4 16-4 16 0s-16 4-16 0v12c0 4 16 4 16 0V6M4 12c0 4 16 4 16 0',
  nodes: 'M4 4h16v7H4zM4 13h16v7H4zM7.5 7.5h.1M7.5 16.5h.1',
  keys: 'M12 16a4 4 0 1 1-8 0 4 4 0 0 1 8 0M11 13l9-9M17 7l3 3M14 10l2 2',
  usage: 'M4 4v16h16M9 16v-4M13 16V8M17 16v-6',
  folder: 'M3 6h6l2 2h10v11H3z',
  file: 'M6 3h8l4 4v14H6zM14 3v4h4',
}

/** @typedef {keyof typeof paths} IconName */

/** @param {IconName} name */
export function icon(name) {
  const attributes = { class: 'icon', viewBox: '0 0 24 24', 'aria-hidden': 'true' }
  return svg('svg', attributes, svg('path', { d: paths[name] }))
}

import { h, svg } from './dom.js'

const WIDTH = 600
const HEIGHT = 160

/**
 * A plot of values over time, as an area or as bars. Its labels are HTML, so that they keep their
 * size as it stretches.
 * @param {object} options
 * @param {string} options.title
 * @param {{at: number, value: number}[]} options.points oldest first; at least one
 * @param {number} options.top the value at the top edge
 * @param {(value: number) => string} options.format
 * @param {(at: number) => string} options.formatTime
 * @param {boolean} [options.bars]
 */
export function chart({ title, points, top, format, formatTime, bars }) {
  const first = points[0]
  const last = points[points.length - 1]
  const y = (/** @type {number} */ value) => HEIGHT * (1 - Math.min(1, value / (top || 1)))
  const x = (/** @type {number} */ at) => (WIDTH * (at - first.at)) / (last.at - first.at || 1)
  const line = `${points.map(({ at, value }) => `${x(at)},${y(value)}`)} ${WIDTH},${y(last.value)}`
  const slot = WIDTH / points.length
  const marks = bars
    ? points.map(({ at, value }, index) =>
        svg(
          'rect',
          { x: (index + 0.15) * slot, width: 0.7 * slot, y: y(value), height: HEIGHT - y(value) },
          svg('title', {}, `${formatTime(at)}: ${format(value)}`),
        ),
      )
    : [
        svg('polygon', { points: `0,${HEIGHT} ${line} ${WIDTH},${HEIGHT}` }),
        svg('polyline', { points: line }),
      ]
  const levels = [top, top / 2, 0]
  const peak = Math.max(...points.map((point) => point.value))
  const label = `${title}: latest ${format(last.value)}, highest ${format(peak)}`
  const spans = (/** @type {string[]} */ texts) => texts.map((text) => h('span', {}, text))
  return h(
    'div',
    { class: 'chart' },
    h('div', { class: 'levels' }, spans(levels.map(format))),
    svg(
      'svg',
      {
        viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
        preserveAspectRatio: 'none',
        role: 'img',
        'aria-label': label,
      },
      levels.map((level) => svg('line', { x1: 0, x2: WIDTH, y1: y(level), y2: y(level) })),
      marks,
    ),
    h('div', { class: 'times' }, spans([formatTime(first.at), formatTime(last.at)])),
  )
}

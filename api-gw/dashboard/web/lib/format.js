import { h } from './dom.js'

const numbers = new Intl.NumberFormat('en', { maximumFractionDigits: 1 })
const relative = new Intl.RelativeTimeFormat('en', { style: 'narrow' })

/** @param {number} value */
export const number = (value) => numbers.format(value)

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10))
  return `${number(count / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`
}

/** @param {number} count */
export const mebibytes = (count) => bytes(count * 2 ** 20)

/** @param {{cpuCount: number, memoryMB: number}} thing */
export const size = (thing) => `${thing.cpuCount} CPU · ${mebibytes(thing.memoryMB)}`

/** @param {string | number} when */
export const clock = (when) => new Date(when).toLocaleTimeString([], { hourCycle: 'h23' })

/** @param {string} when */
function fromNow(when) {
  const seconds = (Date.parse(when) - Date.now()) / 1000
  const away = Math.abs(seconds)
  if (!(away >= 5)) return 'now'
  if (away < 60) return relative.format(Math.round(seconds), 'second')
  if (away < 5400) return relative.format(Math.round(seconds / 60), 'minute')
  if (away < 172800) return relative.format(Math.round(seconds / 3600), 'hour')
  return relative.format(Math.round(seconds / 86400), 'day')
}

/**
 * "5m ago", which keeps itself up to date.
 * @param {string} when
 */
export function time(when) {
  return h('time', { datetime: when, title: new Date(when).toLocaleString() }, fromNow(when))
}

setInterval(() => {
  for (const element of document.querySelectorAll('time')) {
    const text = fromNow(element.dateTime)
    if (element.textContent !== text) element.textContent = text
  }
}, 1000)

/**
 * Without the escape sequences that colour a terminal.
 * @param {string} text
 */
// eslint-disable-next-line no-control-regex
export const plain = (text) => text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, '')

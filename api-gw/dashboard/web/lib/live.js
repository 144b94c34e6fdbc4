// Keeps what is on the page up to date, and says so when it cannot.

import { messageOf } from './api.js'
import { h, update } from './dom.js'

const INTERVAL_MS = 2000
/** However long a load takes, the page spends at most a tenth of its time on it. */
const REST_FACTOR = 9
const REST_MAX_MS = 30000
const TIMEOUT_MS = 30000

export const banner = h('div', { role: 'alert' })

/** The cause of each load that is failing, by its refresh function. @type {Map<() => void, string>} */
const failing = new Map()

function showFailures() {
  const [cause] = failing.values()
  const onclick = () => [...failing.keys()].forEach((refresh) => refresh())
  update(banner, cause ?? '', () =>
    cause
      ? h(
          'div',
          { class: 'notice bad' },
          h('span', {}, h('strong', {}, cause), ' This page may be out of date, and keeps trying.'),
          h('button', { onclick }, 'Retry now'),
        )
      : null,
  )
}

/**
 * Runs `load` now and from time to time, while the page can be seen, until `signal` aborts.
 * Returns a function that runs it again at once.
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<unknown>} load
 */
export function live(signal, load, interval = INTERVAL_MS) {
  let timer = 0
  let current = new AbortController()

  async function refresh() {
    clearTimeout(timer)
    current.abort()
    if (signal.aborted) return
    current = new AbortController()
    const wanted = AbortSignal.any([signal, current.signal])
    const timeout = AbortSignal.timeout(TIMEOUT_MS)
    const began = performance.now()
    try {
      await load(AbortSignal.any([wanted, timeout]))
      failing.delete(refresh)
    } catch (error) {
      if (!wanted.aborted)
        failing.set(refresh, timeout.aborted ? 'The server does not answer.' : messageOf(error))
    }
    showFailures()
    if (wanted.aborted) return
    const rest = Math.min(REST_MAX_MS, REST_FACTOR * (performance.now() - began))
    timer = setTimeout(refreshIfSeen, Math.max(interval, rest))
  }

  function refreshIfSeen() {
    if (!document.hidden) refresh()
  }

  document.addEventListener('visibilitychange', refreshIfSeen, { signal })
  signal.addEventListener('abort', () => failing.delete(refresh) && showFailures())
  refresh()
  return refresh
}

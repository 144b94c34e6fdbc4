// Keeps excluded tests from running, and notes which of the others talk to the cluster.
import { subscribe } from 'node:diagnostics_channel'
import { afterEach, beforeEach } from 'vitest'

import { exclusions } from './exclusions.mjs'

// Many tests sleep for a fixed time and then expect a result, which an emulated host cannot meet.
const stretch = Number(process.env.CUBE_CONFORMANCE_STRETCH ?? 1)
if (stretch > 1) {
  const start = setTimeout
  globalThis.setTimeout = (callback, ms = 0, ...rest) => start(callback, ms * stretch, ...rest)
}

let reachedCluster = false

// A mocked request never gets as far as a connection.
subscribe('undici:request:headers', ({ request }) => {
  reachedCluster ||= new URL(request.origin).hostname.endsWith('.cubicle.localhost')
})

beforeEach(({ task, skip }) => {
  reachedCluster = false
  const rule = exclusions.find(
    ({ file, tests }) => task.file.name === `tests/${file}` && tests.includes(task.name),
  )
  if (rule) {
    task.meta.excluded = rule.reason
    skip()
  }
})

afterEach(({ task }) => {
  task.meta.reachedCluster = reachedCluster
})

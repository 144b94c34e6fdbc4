// The published JavaScript SDK against the cluster that the environment names.
import assert from 'node:assert/strict'
import { randomBytes, randomUUID } from 'node:crypto'
import { after, before, describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

import { CommandExitError, FileNotFoundError, Sandbox, TimeoutError } from 'e2b'

const patience = 60_000 * Number(process.env.CUBE_TIME_SCALE ?? 1)
const limits = { timeoutMs: patience, requestTimeoutMs: patience }
const create = (options) =>
  Sandbox.create({ timeoutMs: 3_600_000, requestTimeoutMs: 2 * patience, ...options })

async function until(condition) {
  const deadline = Date.now() + patience
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${condition}`)
    await sleep(25)
  }
}

describe('one sandbox', () => {
  const metadata = { run: randomUUID() }
  let box
  before(async () => {
    box = await create({ metadata, envs: { GREETING: 'héllo' } })
  })
  after(() => box.kill())

  test('is listed by its metadata', async () => {
    const found = await Sandbox.list({ query: { metadata } }).nextItems()
    assert.deepEqual(
      found.map((info) => info.sandboxId),
      [box.sandboxId],
    )
  })

  test('gives a command its environment, and returns its output and status', async () => {
    await assert.rejects(box.commands.run('echo $GREETING; echo no >&2; exit 3', limits), (error) => {
      assert.ok(error instanceof CommandExitError)
      assert.deepEqual([error.stdout, error.stderr, error.exitCode], ['héllo\n', 'no\n', 3])
      return true
    })
  })

  test('runs many commands at once', async () => {
    const numbers = [...Array(24).keys()]
    const results = await Promise.all(numbers.map((n) => box.commands.run(`echo ${n}`, limits)))
    assert.deepEqual(
      results.map((result) => Number(result.stdout)),
      numbers,
    )
  })

  test('keeps a command whose client has left', async () => {
    const first = await box.commands.run('cat', { background: true, stdin: true, timeoutMs: 0 })
    await first.disconnect()
    const second = await box.commands.connect(first.pid, limits)
    await box.commands.sendStdin(first.pid, 'still here')
    await box.commands.closeStdin(first.pid)
    assert.equal((await second.wait()).stdout, 'still here')
  })

  test('has terminals', async () => {
    let screen = ''
    const onData = (data) => (screen += Buffer.from(data))
    const terminal = await box.pty.create({ cols: 91, rows: 17, onData, ...limits })
    await box.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'))
    await terminal.wait()
    assert.match(screen, /17 91/)
  })

  test('stores bytes under any name', async () => {
    const data = randomBytes(3 << 20)
    const path = 'a "dir"/ü +&%.bin'
    await box.files.write(path, new Blob([data]))
    assert.ok(data.equals(await box.files.read(path, { format: 'bytes' })))
    const reply = await fetch(await box.downloadUrl(path))
    assert.ok(data.equals(Buffer.from(await reply.arrayBuffer())))
    await assert.rejects(box.files.read('missing'), FileNotFoundError)
  })

  test('reports changes in a watched folder', async () => {
    await box.files.makeDir('watched')
    const names = []
    const watch = await box.files.watchDir('watched', (event) => names.push(event.name), limits)
    await box.commands.run('touch watched/new', limits)
    await until(() => names.includes('new'))
    await watch.stop()
  })

  test('serves a port under its host name', async () => {
    await box.files.write('site/index.html', 'welcome')
    const options = { background: true, cwd: 'site', timeoutMs: 0 }
    const server = await box.commands.run('python3 -m http.server -b 127.0.0.1 8000', options)
    await server.disconnect()
    await until(async () => (await (await fetch(`https://${box.getHost(8000)}`)).text()) === 'welcome')
  })
})

test('a command whose sandbox is killed says so', async () => {
  const box = await create()
  const command = await box.commands.run('sleep infinity', { background: true, timeoutMs: 0 })
  await box.kill()
  await assert.rejects(command.wait(), TimeoutError)
  assert.equal(await box.isRunning(), false)
})

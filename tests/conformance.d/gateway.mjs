// The SDK looks for the gateway on port 443 of api.DOMAIN. This carries the bytes there.
import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { pipeline } from 'node:stream'

export default async function setup() {
  const port = Number(process.env.CUBE_CONFORMANCE_PORT) + 2
  const server = createServer({ noDelay: true }, (client) => {
    pipeline(client, connect({ host: '127.0.0.1', port, noDelay: true }), client, () => {})
  })
  await once(server.listen(443).unref(), 'listening')
}

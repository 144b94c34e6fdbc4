// A sandbox's own servers, through the proxy. They get that sandbox's token, never the API key,
// and whatever they answer is the sandbox's word.

import { Failure, path, portURL, send } from './api.js'

const ENVD_PORT = 49983
const MESSAGE_MAX = 32 << 20
const END_OF_STREAM = 2

/**
 * @param {Sandbox} sandbox
 * @param {string} target
 * @param {RequestInit & {type?: string, port?: number}} options
 */
export function reach(sandbox, target, { type, port = ENVD_PORT, ...options }) {
  const url = portURL(sandbox.sandboxID, port)
  const headers = new Headers({ 'X-Access-Token': sandbox.envdAccessToken ?? '' })
  if (type) headers.set('Content-Type', type)
  return send(
    url + target,
    { method: 'POST', ...options, headers, redirect: 'error', cache: 'no-store' },
    `The sandbox cannot be reached at ${new URL(url).origin}. The proxy may be down, or this ` +
      'browser may not resolve that name or trust its certificate.',
  )
}

/**
 * @param {Sandbox} sandbox
 * @param {string} method such as filesystem.Filesystem/Stat
 * @param {unknown} message
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function rpc(sandbox, method, message, signal) {
  const options = { type: 'application/json', body: JSON.stringify(message), signal }
  return (await reach(sandbox, `/${method}`, options)).json()
}

/**
 * @param {Sandbox} sandbox
 * @param {string} file
 * @param {AbortSignal} [signal]
 */
export function download(sandbox, file, signal) {
  return reach(sandbox, path`/files?path=${file}`, { method: 'GET', signal })
}

/**
 * Cuts a streamed body into frames. It yields to the page between pieces, so that a sandbox that
 * floods it is held back.
 * @param {Response} reply
 * @param {(pending: Uint8Array) => number} measure the first frame's length, or 0 if not yet known
 */
export async function* frames(reply, measure) {
  const reader = reply.body?.getReader()
  let pending = new Uint8Array()
  try {
    for (let piece; (piece = (await reader?.read())?.value); ) {
      const joined = new Uint8Array(pending.length + piece.length)
      joined.set(pending)
      joined.set(piece, pending.length)
      pending = joined
      for (let length; (length = measure(pending)) && length <= pending.length; ) {
        yield pending.subarray(0, length)
        pending = pending.subarray(length)
      }
      if (pending.length > MESSAGE_MAX) throw new Error('The sandbox sent over 32 MiB at once.')
      await new Promise((resolve) => setTimeout(resolve))
    }
  } finally {
    reader?.cancel().catch(() => {})
  }
}

/** @param {Uint8Array} bytes */
export const parse = (bytes) => JSON.parse(new TextDecoder().decode(bytes))

/**
 * The messages of a Connect call that streams its reply.
 * @param {Sandbox} sandbox
 * @param {string} method
 * @param {unknown} message
 * @param {AbortSignal} signal
 */
export async function* stream(sandbox, method, message, signal) {
  const text = new TextEncoder().encode(JSON.stringify(message))
  const header = new DataView(new ArrayBuffer(5))
  header.setUint32(1, text.length)
  const options = { type: 'application/connect+json', body: new Blob([header, text]), signal }
  const envelopes = frames(await reach(sandbox, `/${method}`, options), (pending) =>
    pending.length < 5 ? 0 : 5 + new DataView(pending.buffer, pending.byteOffset).getUint32(1),
  )
  for await (const envelope of envelopes) {
    const body = parse(envelope.subarray(5))
    if (!(envelope[0] & END_OF_STREAM)) yield body
    else if (body.error)
      throw new Failure(body.error.code === 'not_found' ? 404 : 500, body.error.message)
  }
}

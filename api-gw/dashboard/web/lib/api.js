// The gateway's public API, and who is signed in to it. The key lives in this tab's sessionStorage
// and goes only to this origin, in a header: there is no cookie for another page to ride on.

const PAGE_SIZE = 1000
export const ROWS_MAX = 20000

/** @type {Role[]} */
const roles = ['viewer', 'member', 'admin', 'operator']

export const session = {
  key: sessionStorage.getItem('key') ?? '',
  team: '',
  role: /** @type {Role} */ ('viewer'),
  /** From the gateway's settings. */
  portURL: '',
  hasTerminal: false,
  /** Called when the gateway stops accepting the key. @type {(cause: string) => void} */
  onRefused: () => {},
}

/** @param {Role} role */
export const may = (role) => roles.indexOf(session.role) >= roles.indexOf(role)

export class Failure extends Error {
  /**
   * @param {number} status 0 if there was no reply
   * @param {string} message
   */
  constructor(status, message) {
    super(message)
    this.status = status
  }
}

/** @param {unknown} error */
export const statusOf = (error) => (error instanceof Failure ? error.status : undefined)

/**
 * As a sentence, which the servers' messages are not.
 * @param {unknown} error
 */
export function messageOf(error) {
  const text = error instanceof Error ? error.message : String(error)
  return text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).replace(/\.?$/, '.')
}

/**
 * A tag that percent-encodes what is put in: path`/sandboxes/${id}`.
 * @param {TemplateStringsArray} texts
 * @param {(string | number)[]} values
 */
export function path(texts, ...values) {
  return String.raw({ raw: texts }, ...values.map(encodeURIComponent))
}

/**
 * As fetch, but anything other than a success is a Failure with the server's words.
 * @param {string} url
 * @param {RequestInit} options
 * @param {string} unreachable what to say if there is no reply
 */
export async function send(url, options, unreachable) {
  const reply = await fetch(url, { ...options, credentials: 'omit' }).catch(() => {
    options.signal?.throwIfAborted()
    throw new Failure(0, unreachable)
  })
  if (reply.ok) return reply
  const text = await reply.text()
  let message = `The server answered ${reply.status}.`
  try {
    message = JSON.parse(text).message ?? message
  } catch {
    if (reply.headers.get('Content-Type')?.startsWith('text/plain')) message = text
  }
  throw new Failure(reply.status, String(message).slice(0, 1000))
}

/**
 * @param {string} method
 * @param {string} target
 * @param {unknown} body
 * @param {AbortSignal} [signal]
 */
async function request(method, target, body, signal) {
  const { key } = session
  const headers = { 'X-API-Key': key, 'Content-Type': 'application/json' }
  const options = { method, headers, body: JSON.stringify(body), signal }
  try {
    return await send(target, options, 'The connection to the gateway is lost.')
  } catch (error) {
    if (statusOf(error) === 401 && session.team && key === session.key)
      session.onRefused(messageOf(error))
    throw error
  }
}

/**
 * @param {string} method
 * @param {string} target
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function call(method, target, body, signal) {
  const text = await (await request(method, target, body, signal)).text()
  return text ? JSON.parse(text) : undefined
}

/**
 * @param {string} target
 * @param {AbortSignal} [signal]
 */
export const get = (target, signal) => call('GET', target, undefined, signal)

/**
 * The pages of a list, up to ROWS_MAX rows.
 * @param {string} target
 * @param {AbortSignal} [signal]
 * @returns {Promise<any[]>}
 */
export async function list(target, signal) {
  const rows = []
  for (let token = ''; ; ) {
    const query = path`?limit=${PAGE_SIZE}` + (token && path`&nextToken=${token}`)
    const reply = await request('GET', target + query, undefined, signal)
    rows.push(...(await reply.json()))
    token = reply.headers.get('X-Next-Token') ?? ''
    if (!token || rows.length >= ROWS_MAX) return rows
  }
}

/**
 * Where a browser reaches a port of a sandbox, with no slash at the end.
 * @param {string} id
 * @param {number} port
 */
export function portURL(id, port) {
  return session.portURL.replace('{port}', String(port)).replace('{id}', encodeURIComponent(id))
}

/** @param {string} key */
export async function signIn(key) {
  if (!/^[!-~]+$/.test(key)) throw new Failure(401, 'That is not an API key.')
  const settings = await (await send('settings.json', {}, 'The gateway cannot be reached.')).json()
  Object.assign(session, settings, { key })
  if (new URL(portURL('id', 1)).origin === location.origin)
    throw new Error(
      "Sandboxes' pages would share this page's origin, and could read your key. " +
        'Set [dashboard] port_url to another host or port.',
    )
  const caller = await get('/me')
  Object.assign(session, { team: caller.teamID, role: caller.role })
  sessionStorage.setItem('key', key)
}

export function signOut() {
  sessionStorage.clear()
  Object.assign(session, { key: '', team: '' })
}

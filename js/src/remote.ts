// Reaching the other end of a session.

import { openSocket } from '#platform'

import { DagsyncError } from './error.js'
import { type Link, type Streams, streamLink } from './link.js'

/** A `ws://` or `wss://` URL, a pair of web streams, or a function that opens such a pair. */
export type Remote = string | URL | Streams | (() => Streams | Promise<Streams>)

export interface Dialer {
  /** Whether it can be used more than once. */
  redials: boolean
  /** Returns at once. A connection that fails shows as a stream that does. */
  dial(): Link
}

/** Checks `remote` and `token`, and does not connect yet. */
export function dialer(remote: Remote, token?: string): Dialer {
  if (typeof remote === 'string' || remote instanceof URL) {
    const url = socketUrl(String(remote))
    const protocols = token === undefined ? ['dagsync'] : ['dagsync', tokenProtocol(url, token)]
    return { redials: true, dial: () => openSocket(url, protocols) }
  }
  if (token !== undefined) throw new TypeError('token: only a WebSocket URL can carry one')
  if (typeof remote === 'function') return { redials: true, dial: () => later(remote) }
  checkStreams(remote)
  return { redials: false, dial: () => streamLink(remote) }
}

function later(open: () => Streams | Promise<Streams>): Link {
  const link = (async () => streamLink(checkStreams(await open())))()
  let opened: Link | undefined
  link.then((it) => (opened = it)).catch(() => undefined)
  return {
    read: async () => (await link).read(),
    write: async (bytes) => (await link).write(bytes),
    close: async () => {
      if (opened) await opened.close()
      else link.then((it) => it.close()).catch(() => undefined)
    },
  }
}

function checkStreams(streams: Streams): Streams {
  const { readable, writable } = Object(streams) as Partial<Streams>
  if (readable?.getReader && writable?.getWriter) return streams
  throw new TypeError('expected a WebSocket URL, or web streams as { readable, writable }')
}

function socketUrl(text: string): URL {
  // The text is never quoted, since it may hold a secret.
  if (!/^wss?:\/\//i.test(text) || !URL.canParse(text)) {
    throw new TypeError('expected a URL such as ws://127.0.0.1:4000 or wss://example.org/sync')
  }
  const url = new URL(text)
  if (url.username || url.password) throw new TypeError('a URL cannot hold a password: use the option token')
  url.hash = ''
  return url
}

/** A browser can set no header on a WebSocket but its list of subprotocols. */
function tokenProtocol(url: URL, token: string): string {
  if (typeof token !== 'string' || !/^[!-~]{16,256}$/.test(token)) {
    throw new TypeError('token: expected 16 to 256 printable ASCII characters, with no space')
  }
  if (url.protocol === 'ws:' && !/^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname)) {
    const message = `a token is not sent in the clear to ${url.host}: use wss://`
    throw new DagsyncError({ code: 'DENIED', message })
  }
  return `dagsync.token.${Array.from(token, (char) => char.charCodeAt(0).toString(16)).join('')}`
}

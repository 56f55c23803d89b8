// What differs in a page or a worker. `node.ts` has the same exports.

import { type Link, type Streams, streamLink } from '../link.js'
import { socketLink } from '../socket.js'

export async function loadModule(): Promise<BufferSource | Response> {
  const response = await fetch(new URL('../wasm/core_bg.wasm', import.meta.url))
  if (!response.ok) throw new Error(`cannot load ${response.url}: HTTP ${String(response.status)}`)
  return response
}

/** Unlike a timer, a message is not delayed in a background tab. */
export function nextTask(task: () => void): void {
  const { port1, port2 } = new MessageChannel()
  port1.onmessage = () => {
    port1.close()
    task()
  }
  port2.postMessage(null)
}

declare const WebSocketStream:
  | undefined
  | (new (
      url: string,
      options: { protocols: string[]; signal: AbortSignal },
    ) => { opened: Promise<Streams>; closed: Promise<unknown> })

/** Only a `WebSocketStream` can hold back a server that outruns the store, and not all browsers have it. */
export function openSocket(url: URL, protocols: string[]): Link {
  if (typeof WebSocketStream === 'undefined') return socketLink(new WebSocket(url, protocols))
  const opening = new AbortController()
  const socket = new WebSocketStream(url.href, { protocols, signal: opening.signal })
  socket.closed.catch(() => undefined)
  const link = socket.opened.then(streamLink)
  return {
    read: async () => (await link).read(),
    write: async (bytes) => (await link).write(bytes),
    close: async () => {
      opening.abort()
      await link.then(
        // The browser delivers what was written, so nothing waits for the server's goodbye.
        (open) => void open.close(),
        () => undefined,
      )
    },
  }
}

/** Runs `work` while no other tab or worker of this origin does. */
export async function exclusively<T>(work: () => Promise<T>): Promise<T> {
  if (!isSecureContext) throw new Error('names in a datastore need Web Locks, and so https or localhost')
  return navigator.locks.request('dagsync', work)
}

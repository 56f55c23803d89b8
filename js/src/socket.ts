// A WebSocket that speaks in events, as a link.

import { LINGER_MS, type Link, asBytes } from './link.js'
import { atMost } from './turn.js'

/** What a browser's `WebSocket` and that of `ws` have in common, and what only the second has. */
interface Socket {
  binaryType: string
  readonly readyState: number
  readonly bufferedAmount: number
  addEventListener(type: 'open' | 'message' | 'error' | 'close', listener: (event: object) => void): void
  send(bytes: Uint8Array<ArrayBuffer>): void
  close(): void
  pause?(): void
  resume?(): void
  terminate?(): void
}

const OPEN = 1
/** The bytes that may wait in each direction. */
const BACKLOG = 2 << 20

export function socketLink(socket: Socket): Link {
  const inbox: Uint8Array[] = []
  let [held, isOver] = [0, false]
  let failure: Error | undefined
  let wake: (() => void) | undefined
  const event = (type: 'open' | 'close') =>
    new Promise((resolve) => {
      socket.addEventListener(type, resolve)
    })
  const closed = event('close')
  const settled = Promise.race([event('open'), closed])
  const end = (cause?: unknown) => {
    if (!isOver && cause instanceof Error) failure = cause
    isOver = true
    wake?.()
  }

  socket.binaryType = 'arraybuffer'
  socket.addEventListener('message', (message) => {
    if (isOver || !('data' in message)) return
    try {
      const bytes = asBytes(message.data)
      inbox.push(bytes)
      if ((held += bytes.length) > BACKLOG) socket.pause?.()
      wake?.()
    } catch (error) {
      end(error)
    }
  })
  socket.addEventListener('error', (error) => {
    // A browser tells a page nothing of the reason.
    end('error' in error ? error.error : new Error('the WebSocket failed'))
  })
  void closed.then(end)

  return {
    read: async () => {
      while (inbox.length === 0 && !isOver) await new Promise<void>((resolve) => (wake = resolve))
      const bytes = inbox.shift()
      if (!bytes && failure) throw failure
      if ((held -= bytes?.length ?? 0) <= BACKLOG / 2) socket.resume?.()
      return bytes
    },
    write: async (bytes) => {
      await settled
      if (socket.readyState !== OPEN) throw failure ?? new Error('the WebSocket is closed')
      socket.send(bytes as Uint8Array<ArrayBuffer>)
      // No event says that the buffer has drained.
      while (socket.bufferedAmount > BACKLOG && !isOver) await atMost(4)
    },
    close: () => {
      end()
      socket.resume?.()
      socket.close()
      void atMost(LINGER_MS, closed).then(() => socket.terminate?.())
      return Promise.resolve()
    },
  }
}

// A byte stream, as the driver sees it.

import { atMost } from './turn.js'

/** A pair of web streams. A session uses them up: it closes one and cancels the other. */
export interface Streams {
  readable: ReadableStream<Uint8Array>
  writable: WritableStream<Uint8Array>
}

/** At most one read and one write are pending at a time. */
export interface Link {
  /** The next bytes, or `undefined` at the end. */
  read(): Promise<Uint8Array | undefined>
  /** Resolves once there is room for more. */
  write(bytes: Uint8Array): Promise<void>
  /** Lets go of the stream. It neither hangs nor rejects. */
  close(): Promise<void>
}

/** How long the last bytes get to leave. */
export const LINGER_MS = 1000

export function streamLink({ readable, writable }: Partial<Streams>): Link {
  const [reader, writer] = [readable?.getReader(), writable?.getWriter()]
  return {
    read: async () => {
      const next = await reader?.read()
      return !next || next.done ? undefined : asBytes(next.value)
    },
    write: async (bytes) => writer?.write(bytes),
    close: async () => {
      if (writer) await atMost(LINGER_MS, writer.close())
      reader?.cancel().catch(() => undefined)
    },
  }
}

export function asBytes(chunk: unknown): Uint8Array {
  if (chunk instanceof ArrayBuffer) return new Uint8Array(chunk)
  if (ArrayBuffer.isView(chunk)) return new Uint8Array(chunk.buffer, chunk.byteOffset, chunk.byteLength)
  throw new TypeError(`expected bytes, and got a value of type ${typeof chunk}`)
}

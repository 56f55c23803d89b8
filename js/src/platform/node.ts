// What differs under Node. `web.ts` has the same exports for everywhere else.

import { readFile } from 'node:fs/promises'
import { WebSocket } from 'ws'

import type { Link } from '../link.js'
import { inOrder } from '../queue.js'
import { socketLink } from '../socket.js'

export function loadModule(): Promise<BufferSource | Response> {
  return readFile(new URL('../wasm/core_bg.wasm', import.meta.url))
}

export function nextTask(task: () => void): void {
  setImmediate(task)
}

export function openSocket(url: URL, protocols: string[]): Link {
  return socketLink(new WebSocket(url, protocols, { perMessageDeflate: false }))
}

/** Runs `work` while nobody else in this process does. */
export const exclusively: <T>(work: () => Promise<T>) => Promise<T> = inOrder()

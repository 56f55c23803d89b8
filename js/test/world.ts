// The command and its server, scratch directories, and a link that can be cut.

import { execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { type AddressInfo, type Socket, connect, createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

import { type Report, type ServeOptions, type Store, type Streams, serve } from 'dagsync'

export const PACKAGE = fileURLToPath(new URL('..', import.meta.url))
export const COMMAND = process.env.DAGSYNC_COMMAND ?? join(PACKAGE, '../target/debug/dagsync')

/** What clears up at the end: a test's context, or the like. */
export interface Scope {
  after(step: () => unknown): void
}

export async function exec(program: string, args: string[], cwd?: string): Promise<string> {
  return (await promisify(execFile)(program, args, { cwd })).stdout
}

let root: string | undefined

/** A new directory, which goes when the process does. */
export function scratch(): string {
  if (!root) {
    const made = (root = mkdtempSync(join(tmpdir(), 'dagsync-js-')))
    process.on('exit', () => rmSync(made, { recursive: true, force: true, maxRetries: 3 }))
  }
  return mkdtempSync(join(root, 'dir'))
}

export interface Hub {
  url: string
  directory: string
  /** Runs the command on the hub's store. */
  command(...args: string[]): Promise<string>
  stop(): Promise<void>
}

/** Starts `dagsync serve` on a WebSocket. With `like`, it takes that hub's store and port. */
export async function hub(scope: Scope, args = ['--allow', 'push'], like?: Hub): Promise<Hub> {
  const directory = like?.directory ?? join(scratch(), 'store')
  const command = (...words: string[]) => exec(COMMAND, ['--store', directory, ...words])
  if (!like) await command('init')
  const listen = ['serve', '--listen', like?.url ?? 'ws://127.0.0.1:0']
  const server = spawn(COMMAND, ['--store', directory, ...listen, ...args], { stdio: ['ignore', 'pipe', 'ignore'] })
  const exited = once(server, 'exit')
  const stop = async () => {
    server.kill()
    await exited
  }
  scope.after(stop)
  for await (const url of createInterface(server.stdout)) return { url, directory, command, stop }
  throw new Error(`${COMMAND} did not start to serve`)
}

/** Passes on connections to `url`, each until the server has sent `limit` bytes. Then it calls `atLimit`. */
export async function relay(scope: Scope, url: string, limit: number, atLimit: (client: Socket) => void) {
  const sockets: Socket[] = []
  const server = createServer((client) => {
    const upstream = connect(Number(new URL(url).port), '127.0.0.1')
    for (const socket of [client, upstream]) sockets.push(socket.on('error', () => undefined))
    client.pipe(upstream)
    let left = limit
    upstream.on('data', (bytes: Buffer) => {
      if (left <= 0) return
      client.write(bytes.subarray(0, left))
      if ((left -= bytes.length) <= 0) atLimit(client)
    })
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  scope.after(() => {
    for (const socket of sockets) socket.destroy()
    server.close()
  })
  return `ws://127.0.0.1:${(server.address() as AddressInfo).port}`
}

/** One end of a pair of streams, with `serve` at the other. The server's input ends after `limit` bytes. */
export function served(
  store: Store,
  options: ServeOptions = {},
  limit = Infinity,
): Streams & { done: Promise<Report | Error> } {
  const room = { highWaterMark: 16 }
  const cut: Transformer<Uint8Array, Uint8Array> = {
    transform: (bytes, controller) => {
      controller.enqueue(bytes.subarray(0, limit))
      if ((limit -= bytes.length) <= 0) controller.terminate()
    },
  }
  const [up, down] = [new TransformStream(cut, room, room), new TransformStream<Uint8Array, Uint8Array>({}, room, room)]
  const done = serve({ readable: up.readable, writable: down.writable }, store, options)
  return { readable: down.readable, writable: up.writable, done: done.catch((error: unknown) => error as Error) }
}

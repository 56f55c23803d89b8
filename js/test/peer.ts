// One side of a session vector, for `dagsync conform`: `node peer.js VECTOR ROLE RESULT`.

import { createHash } from 'node:crypto'
import { readFileSync, writeFileSync } from 'node:fs'
import { Readable } from 'node:stream'

import { blake2b } from '@noble/hashes/blake2.js'
import * as dagsync from 'dagsync'
import { CID } from 'multiformats/cid'
import { create } from 'multiformats/hashes/digest'

interface Side {
  before: { refs: Record<string, string>; blocks: string[] }
  options?: {
    op?: 'pull' | 'push'
    hash?: dagsync.HashName
    caps?: string[]
    select?: string[]
    force?: string[]
    mirror?: boolean
    repair?: boolean
    keep?: number
    cut_push?: string[]
    extras?: [string, string, string | null][]
    read_only?: boolean
    allow?: ('force' | 'delete')[]
    race?: Record<string, string>
    failing?: boolean
    watch?: boolean
    later?: object
    refuse?: Record<string, string>
  }
}

const [vector = '', role = '', result = ''] = process.argv.slice(2)
const { before, options = {} } = (JSON.parse(readFileSync(vector, 'utf8')) as Record<string, unknown>)[role] as Side
const { hash } = options
const store = new dagsync.MemoryStore({ hash })

function block(hex: string): dagsync.Block {
  const bytes = Uint8Array.from(Buffer.from(hex, 'hex'))
  const digest =
    hash === 'blake2b-256'
      ? create(0xb220, blake2b(bytes, { dkLen: 32 }))
      : create(
          hash === 'sha2-512' ? 0x13 : 0x12,
          createHash(hash === 'sha2-512' ? 'sha512' : 'sha256')
            .update(bytes)
            .digest(),
        )
  return { cid: CID.createV1(0x55, digest), bytes }
}

const bind = store.bind.bind(store)
async function set(refs: Record<string, string>, on = store): Promise<void> {
  for (const [name, text] of Object.entries(refs)) {
    const target = CID.parse(text)
    await (on === store ? bind : on.bind.bind(on))([{ name, old: await on.target(name), new: target, mark: target }])
  }
}

/** Blocks that the names reach come before the names, and the orphans after them. */
async function load(): Promise<void> {
  const [blocks, whole] = [before.blocks.map(block), new dagsync.MemoryStore({ hash })]
  await whole.put(blocks)
  await set(before.refs, whole)
  const copy = async (into: dagsync.Store, depth?: number) => {
    const [up, down] = [new TransformStream<Uint8Array, Uint8Array>(), new TransformStream<Uint8Array, Uint8Array>()]
    const server = dagsync.serve({ readable: up.readable, writable: down.writable }, whole)
    await Promise.all([server, dagsync.pull({ readable: down.readable, writable: up.writable }, into, { depth })])
  }
  const [named, thin] = [new dagsync.MemoryStore({ hash }), new dagsync.MemoryStore({ hash })]
  await copy(named)
  const reached = await named.has(blocks.map(({ cid }) => cid.multihash.bytes))
  await store.put(blocks.filter((_, place) => reached[place]))
  await set(before.refs)
  if (options.keep) {
    await copy(thin, options.keep)
    await bind((await thin.names()).map(({ name, target, holes }) => ({ name, old: target, new: target, holes })))
  }
  const orphans = blocks.filter((_, place) => !reached[place])
  await store.put(orphans)
  if (options.cut_push)
    await store.receipt(
      options.cut_push,
      orphans.map(({ cid }) => cid.multihash.bytes),
    )
}

async function play(): Promise<dagsync.Report | undefined> {
  const streams = {
    readable: Readable.toWeb(process.stdin) as ReadableStream<Uint8Array>,
    writable: new WritableStream<Uint8Array>({
      write: (bytes) =>
        new Promise((resolve, reject) => process.stdout.write(bytes, (e) => (e ? reject(e) : resolve()))),
    }),
  }
  const { op, caps: capabilities = [], select = ['*'], force, mirror, repair, extras = [], allow = [] } = options
  if (!op)
    return dagsync.serve(streams, store, {
      capabilities,
      expose: select,
      allow: options.read_only ? allow : ['push', ...allow],
    })
  const fetch = extras.map(([name, root, path]) => ({ name, target: CID.parse(root), path: path ?? undefined }))
  const asked = { capabilities, select, force, mirror, repair, ...(op === 'pull' ? { fetch } : {}) }
  if (!options.watch) return dagsync[op](streams, store, asked)
  let last
  for await (const report of dagsync.watch(streams, store, asked)) last = report
  return last
}

// The package's `serve` has its watchers poll.
if (options.later) {
  writeFileSync(result, JSON.stringify({ outcome: 'skipped' }))
  process.exit()
}
await load()
Object.assign(store, { approve: (swaps: dagsync.Swap[]) => swaps.map(({ name }) => options.refuse?.[name]) })
const get = store.get.bind(store)
if (options.failing) store.get = () => Promise.reject(new Error('reads fail'))
store.bind = async (swaps) => {
  await set(options.race ?? {})
  options.race = {}
  return bind(swaps)
}
process.stdout.on('error', () => undefined)

const ending = await play().then(
  (report) => {
    const changes = report?.changes ?? []
    const verdict = ({ ok, status }: dagsync.Change) => (ok ? 'ok' : status === 'holed' ? 'denied' : status)
    return {
      outcome: 'ok',
      statuses: Object.fromEntries(changes.filter((it) => it.new).map((it) => [it.name, verdict(it)])),
    }
  },
  (error: unknown) => {
    if (!(error instanceof dagsync.DagsyncError)) throw error
    return { outcome: error.code === 'CUT' ? 'cut' : `${error.remote ? 'received' : 'sent'} ${error.code}` }
  },
)
const refs = Object.fromEntries((await store.names()).map(({ name, target }) => [name, target.toString()]))
const blocks = (await get(await store.keys())).map((bytes) => Buffer.from(bytes ?? []).toString('hex'))
writeFileSync(result, JSON.stringify({ ...ending, after: { refs, blocks } }))
process.exit()

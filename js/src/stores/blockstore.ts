// A store over an `interface-blockstore`, such as Helia's. It is the entry point `dagsync/blockstore`.

import { Key } from 'interface-datastore/key'
import { fromHex, toHex } from 'multiformats/bytes'
import { CID } from 'multiformats/cid'
import { code as RAW } from 'multiformats/codecs/raw'
import { decode } from 'multiformats/hashes/digest'

import { exclusively } from '#platform'

import { BaseStore, compare } from './base.js'
import type { Binding, Block, HashName, Store, Swap, Swapped } from './store.js'

type Chunks = Iterable<Uint8Array> | AsyncIterable<Uint8Array>

/** The part of `interface-blockstore` that is used. Before its version 6, `get` gives a whole block. */
export interface Blockstore {
  has(cid: CID): boolean | Promise<boolean>
  get(cid: CID, options?: object): Chunks | Uint8Array | Promise<Uint8Array>
  put(cid: CID, bytes: Uint8Array): unknown
  delete(cid: CID): unknown
  getAll(): Iterable<{ cid: CID }> | AsyncIterable<{ cid: CID }>
}

/** The part of `interface-datastore` that is used. Its `Key` has a type of its own in each version. */
export interface Datastore {
  has(key: never): boolean | Promise<boolean>
  get(key: never): Uint8Array | Promise<Uint8Array>
  put(key: never, value: Uint8Array): unknown
}

/** All names are one record, which is written whole or not at all. */
const NAMES = new Key('/dagsync/names') as never
type Row = [name: string, target: string, holes: string | null]

/** Syncs the blocks of a blockstore in place, and keeps names in a datastore. */
export class BlockstoreAdapter extends BaseStore implements Store {
  readonly hash: HashName

  constructor(
    private readonly blockstore: Blockstore,
    private readonly datastore: Datastore,
    { hash = 'sha2-256' }: { hash?: HashName } = {},
  ) {
    super()
    for (const store of [blockstore, datastore]) {
      if (!('get' in Object(store))) throw new TypeError('expected a blockstore, and a datastore for the names')
    }
    this.hash = hash
  }

  has(keys: Uint8Array[]): Promise<boolean[]> {
    return Promise.all(keys.map(async (key) => this.blockstore.has(raw(key))))
  }

  get(keys: Uint8Array[]): Promise<(Uint8Array | undefined)[]> {
    const read = async (cid: CID) =>
      // Helia would search the network for an absent block.
      (await this.blockstore.has(cid)) ? whole(await this.blockstore.get(cid, { offline: true })) : undefined
    return Promise.all(keys.map((key) => read(raw(key))))
  }

  async put(blocks: Block[]): Promise<void> {
    await Promise.all(blocks.map(({ cid, bytes }) => this.blockstore.put(cid, bytes)))
  }

  async names(): Promise<Binding[]> {
    if (!(await this.datastore.has(NAMES))) return []
    const rows = JSON.parse(new TextDecoder().decode(await this.datastore.get(NAMES))) as Row[]
    return rows.map(([name, cid, holes]) => ({
      name,
      target: CID.parse(cid),
      holes: holes ? fromHex(holes) : undefined,
    }))
  }

  async target(name: string): Promise<CID | undefined> {
    return (await this.names()).find((binding) => binding.name === name)?.target
  }

  /** A datastore has no compare-and-swap, so this takes a lock. */
  bind(swaps: Swap[]): Promise<Swapped[]> {
    return exclusively(async () => {
      const names = new Map((await this.names()).map((binding) => [binding.name, binding]))
      const results = swaps.map((swap) => {
        const [{ name, new: target, holes }, result] = [swap, compare(swap, names.get(swap.name))]
        if (result.done && target) names.set(name, { name, target, holes })
        else if (result.done) names.delete(name)
        return result
      })
      const row = ({ name, target, holes }: Binding): Row => [name, target.toString(), holes ? toHex(holes) : null]
      await this.datastore.put(NAMES, new TextEncoder().encode(JSON.stringify(Array.from(names.values(), row))))
      return results
    })
  }

  async keys(): Promise<Uint8Array[]> {
    const keys = []
    for await (const { cid } of this.blockstore.getAll()) keys.push(cid.multihash.bytes)
    return keys
  }

  async discard(keys: Uint8Array[]): Promise<void> {
    for (const cid of keys.map(raw)) if (await this.blockstore.has(cid)) await this.blockstore.delete(cid)
  }

  /** The blockstore's owner may delete any block at any time, so nothing is taken on trust. */
  async suspects(): Promise<string[]> {
    return (await this.names()).map(({ name }) => name)
  }
}

/** Blockstores file blocks by multihash, so any codec finds one. */
function raw(key: Uint8Array): CID {
  return CID.createV1(RAW, decode(key))
}

async function whole(block: Chunks | Uint8Array): Promise<Uint8Array> {
  if (block instanceof Uint8Array) return block
  const chunks = []
  for await (const chunk of block) chunks.push(chunk)
  if (chunks.length === 1 && chunks[0]) return chunks[0]
  return new Uint8Array(await new Blob(chunks as BlobPart[]).arrayBuffer())
}

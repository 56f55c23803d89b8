// Seeded DAGs, for Node and for the page.

import * as cbor from '@ipld/dag-cbor'
import { type Block, type Store, commit } from 'dagsync'
import { encode } from 'multiformats/block'
import type { CID } from 'multiformats/cid'
import * as raw from 'multiformats/codecs/raw'
import { sha256 } from 'multiformats/hashes/sha2'

export interface Dag {
  root: CID
  blocks: Block[]
}

export const leaf = (value: Uint8Array): Promise<Block> => encode({ value, codec: raw, hasher: sha256 })
export const node = (value: unknown): Promise<Block> => encode({ value, codec: cbor, hasher: sha256 })

/** Bytes that do not compress. */
export function noise(seed: number, length: number): Uint8Array {
  let state = Math.imul(seed + 1, 0x9e3779b1) | 1
  const words = new Int32Array(Math.ceil(length / 4)).map(() => {
    state ^= state << 13
    state ^= state >>> 17
    state ^= state << 5
    return state + seed
  })
  return new Uint8Array(words.buffer, 0, length)
}

/** Bytes that compress to about half. */
export const text = (seed: number, length: number): Uint8Array => noise(seed, length).map((byte) => 97 + (byte & 15))

/** `count` leaves, under lists of 100. */
export async function tree(count: number, content: (place: number) => Uint8Array): Promise<Dag> {
  let level = await Promise.all(Array.from({ length: count }, (_, place) => leaf(content(place))))
  let blocks = level
  for (;;) {
    const links = level.map(({ cid }) => cid)
    const lists = Array.from({ length: Math.ceil(links.length / 100) }, (_, i) => links.slice(100 * i, 100 * i + 100))
    level = await Promise.all(lists.map(node))
    blocks = blocks.concat(level)
    if (level.length === 1 && level[0]) return { root: level[0].cid, blocks }
  }
}

export const note = (words: string): Promise<Dag> => tree(1, () => new TextEncoder().encode(words))

/** Commits `dag` as the next revision of `name`. */
export async function save(store: Store, name: string, { root, blocks }: Dag): Promise<CID> {
  const base = (await store.names()).find((binding) => binding.name === name)?.target
  return commit(store, name, root, { base, blocks })
}

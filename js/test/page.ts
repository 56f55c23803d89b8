// What the tests and the benchmark call in the browser. Vite builds it against the packed file.

import { CarBlockIterator } from '@ipld/car/iterator'
import { IDBBlockstore } from 'blockstore-idb'
import * as dagsync from 'dagsync'
import { equals } from 'multiformats/bytes'
import { sha256 } from 'multiformats/hashes/sha2'

import { check } from './contract.js'
import * as dags from './dags.js'

/** Reads a CAR file with `@ipld/car` into `blockstore-idb`, with `width` blocks being hashed and put at once. */
async function peerImport(url: string, name: string, width: number): Promise<IDBBlockstore> {
  const store = new IDBBlockstore(name)
  await store.open()
  const blocks = await CarBlockIterator.fromIterable((await fetch(url)).body as AsyncIterable<Uint8Array>)
  const flights: Promise<unknown>[] = []
  const put = async ({ cid, bytes }: dagsync.Block) => {
    if (!equals((await sha256.digest(bytes)).bytes, cid.multihash.bytes)) throw new Error('a block is corrupt')
    // IndexedDB would store the whole buffer behind the view.
    await store.put(cid, bytes.slice())
  }
  for await (const block of blocks) if (flights.push(put(block)) >= width) await flights.shift()
  await Promise.all(flights)
  return store
}

const kit = { ...dagsync, ...dags, check, peerImport }

declare global {
  var lib: typeof kit
}
globalThis.lib = kit

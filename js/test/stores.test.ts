import assert from 'node:assert/strict'
import { test } from 'node:test'

import { MemoryBlockstore } from 'blockstore-core'
import { DagsyncError, MemoryStore, type Store, bind, pull, push } from 'dagsync'
import { BlockstoreAdapter } from 'dagsync/blockstore'
import { MemoryDatastore } from 'datastore-core'

import { check } from './contract.js'
import { noise, note, save, tree } from './dags.js'
import { served } from './world.js'

test('the memory store keeps the contract', () => check(() => new MemoryStore()))

test('the adapter keeps the contract', () =>
  check(() => new BlockstoreAdapter(new MemoryBlockstore(), new MemoryDatastore())))

test('the adapter syncs the blocks that a blockstore has, and fetches those that it loses', async () => {
  const [blockstore, datastore, other] = [new MemoryBlockstore(), new MemoryDatastore(), new MemoryStore()]
  const { root, blocks } = await tree(300, (i) => noise(i, 100))
  for (const { cid, bytes } of blocks) await blockstore.put(cid, bytes)
  await bind(new BlockstoreAdapter(blockstore, datastore), 'site', root)

  const store = new BlockstoreAdapter(blockstore, datastore)
  assert.equal((await push(served(other, { allow: ['push'] }), store)).progress.blocks, blocks.length)
  assert.deepEqual(await other.target('site'), root)
  for (const { cid } of blocks.slice(0, 2)) await blockstore.delete(cid)
  assert.equal((await pull(served(other), store)).progress.blocks, 2)
})

/** Only the required methods of `store`. */
function plain(store: MemoryStore): Store {
  const [has, get, put] = [store.has.bind(store), store.get.bind(store), store.put.bind(store)]
  return { has, get, put, names: () => store.names(), bind: (swaps) => store.bind(swaps) }
}

test('five methods are enough for all but holes', async () => {
  const [origin, copy] = [new MemoryStore(), new MemoryStore()]
  for (const words of ['one', 'two']) {
    const tip = await save(plain(origin), 'main', await note(words))
    await pull(served(plain(origin)), plain(copy))
    assert.deepEqual(await copy.target('main'), tip)
  }
  await assert.rejects(pull(served(origin), plain(copy), { depth: 1 }), { code: 'UNSUPPORTED' })
})

test('an update costs both stores what changed', async () => {
  let keys = 0
  const counted = () => {
    const store = new MemoryStore()
    const [has, get, stamps] = [store.has.bind(store), store.get.bind(store), store.stamps.bind(store)]
    const count =
      <T>(method: (asked: Uint8Array[]) => T) =>
      (asked: Uint8Array[]) => ((keys += asked.length), method(asked))
    return Object.assign(store, { has: count(has), get: count(get), stamps: count(stamps) })
  }
  const [origin, copy] = [counted(), counted()]
  await save(origin, 'main', await tree(10_000, (i) => noise(i, 16)))
  await pull(served(origin), copy)
  await save(origin, 'main', await tree(10_000, (i) => noise(i === 7 ? 10_000 : i, 16)))
  keys = 0
  assert.equal((await pull(served(origin), copy)).progress.blocks, 4)
  assert.ok(keys < 1500, `the stores were asked about ${keys} keys`)
})

test('what a store throws is the cause, and the peer does not hear it', async () => {
  const [origin, cause] = [new MemoryStore(), new Error('a private path')]
  await save(origin, 'main', await note('hello'))
  const server = served({ ...plain(new MemoryStore()), put: () => Promise.reject(cause) }, { allow: ['push'] })
  const heard = await push(server, origin).catch((error: unknown) => error)
  assert.ok(heard instanceof DagsyncError && heard.remote && !heard.message.includes('private'))
  const thrown = await server.done
  assert.ok(thrown instanceof DagsyncError)
  assert.deepEqual([thrown.code, thrown.cause, thrown.message], ['INTERNAL', cause, 'the store failed: a private path'])
})

test('a wrong answer from a store is named', async () => {
  const origin = new MemoryStore()
  await save(origin, 'main', await note('hello'))
  const store = { ...plain(origin), names: () => [{ name: 'main', target: 'bafy' }] } as unknown as Store
  await assert.rejects(pull(served(origin), store), /the store's names gave a wrong answer: target: expected a CID/)
})

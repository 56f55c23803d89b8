// What every store must do. It runs in Node and in the page, so it has its own assertion.

import * as dagsync from 'dagsync'

import { leaf, noise, note, save, tree } from './dags.js'

function same(actual: unknown, expected: unknown, rule: string): void {
  const [got, wanted] = [JSON.stringify(actual), JSON.stringify(expected)]
  if (got !== wanted) throw new Error(`${rule}: expected ${wanted}, and got ${got}`)
}

async function copy(from: dagsync.Store, into: dagsync.Store, options?: dagsync.PullOptions) {
  const [up, down] = [new TransformStream<Uint8Array, Uint8Array>(), new TransformStream<Uint8Array, Uint8Array>()]
  const server = dagsync.serve({ readable: up.readable, writable: down.writable }, from)
  const [report] = await Promise.all([
    dagsync.pull({ readable: down.readable, writable: up.writable }, into, options),
    server,
  ])
  return report
}

export async function check(open: () => dagsync.Store | Promise<dagsync.Store>): Promise<void> {
  for (const rule of [blocksAndNames, racingCommits, thinHistory, repair]) await rule(await open())
}

async function blocksAndNames(store: dagsync.Store): Promise<void> {
  const [a, empty, absent] = [await leaf(noise(1, 3)), await leaf(new Uint8Array()), await leaf(noise(2, 3))]
  const keys = [a, empty, absent].map(({ cid }) => cid.multihash.bytes)
  await store.put([a, empty, a], [])
  await store.put([empty], [])
  same(await store.has(keys), [true, true, false], 'has')
  same(
    (await store.get(keys)).map((bytes) => bytes?.length),
    [3, 0, null],
    'get',
  )

  const names = ['__proto__', 'a/../b', 'é ✓', ...Array.from({ length: 1100 }, (_, i) => `many/${i}`)]
  await store.bind(names.map((name) => ({ name, old: undefined, new: a.cid })))
  same((await store.names()).map(({ name }) => name).sort(), names.sort(), 'names')
  const results = await store.bind([
    { name: 'é ✓', old: undefined, new: empty.cid },
    { name: 'a/../b', old: a.cid, new: undefined },
  ])
  same(results, [{ done: false, target: a.cid }, { done: true }], 'each swap stands alone')
  same((await store.names()).length, names.length - 1, 'a deletion')
}

async function racingCommits(store: dagsync.Store): Promise<void> {
  const base = await save(store, 'main', await note('first'))
  const edits = await Promise.all(['a', 'b', 'c', 'd'].map(note))
  const tries = await Promise.allSettled(
    edits.map(({ root, blocks }) => dagsync.commit(store, 'main', root, { base, blocks })),
  )
  const codes = tries.map((it) => (it.status === 'rejected' ? (it.reason as dagsync.DagsyncError).code : 'ok'))
  same(codes.sort(), ['CONFLICT', 'CONFLICT', 'CONFLICT', 'ok'], 'one of several commits wins')
}

async function thinHistory(store: dagsync.Store): Promise<void> {
  const [origin, first] = [new dagsync.MemoryStore(), await note('old')]
  for (const dag of [first, await note('newer'), await note('newest')]) await save(origin, 'main', dag)
  const state = async () => [
    (await dagsync.log(store, 'main')).length,
    ...(await store.has([first.root.multihash.bytes])),
  ]
  await copy(origin, store, { depth: 1 })
  same(await state(), [3, false], 'a shallow pull')
  await save(store, 'main', await note('on top'))
  await copy(store, origin)
  await copy(origin, store, { depth: Infinity })
  same(await state(), [4, true], 'deepening')
}

async function repair(store: dagsync.Store): Promise<void> {
  const [origin, dag] = [new dagsync.MemoryStore(), await tree(1200, (i) => noise(i, 40))]
  await save(origin, 'main', dag)
  await store.put(
    dag.blocks.slice(0, 1).map(({ cid }) => ({ cid, bytes: noise(9, 9) })),
    [],
  )
  await store.put(dag.blocks.slice(1), [])
  same((await store.keys?.())?.length, dag.blocks.length, 'keys')
  const { progress } = await copy(origin, store, { filter: 'all', repair: true })
  same(progress.blocks < 100, true, 'blocks that are held are not sent')
  const car = (from: dagsync.Store) => new Response(dagsync.exportCar(from, 'main')).text()
  same((await car(store)) === (await car(origin)), true, 'a damaged block is mended')

  await store.discard?.(dag.blocks.slice(5, 6).map(({ cid }) => cid.multihash.bytes))
  same((await copy(origin, store)).progress.blocks, 1, 'a plain pull brings back a lost block')
}

import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { Readable } from 'node:stream'
import { test } from 'node:test'

import { CarReader } from '@ipld/car'
import { MemoryStore, bind, commit, exportCar, importCar, log, mergeBases, push, remove } from 'dagsync'
import { CID } from 'multiformats/cid'

import { noise, note, save, tree } from './dags.js'

const bytesOf = async (stream: ReadableStream<Uint8Array>) => new Uint8Array(await new Response(stream).arrayBuffer())

test('a commit needs the latest base, sound blocks, and all of them', async () => {
  const [store, first, { root, blocks }] = [new MemoryStore(), await note('one'), await note('two')]
  const base = await commit(store, 'main', first.root, { blocks: first.blocks, message: 'first', time: 7 })
  assert.ok(base instanceof CID)
  assert.deepEqual(await log(store, 'main'), [
    { cid: base, root: first.root, prev: undefined, merged: [], message: 'first', time: 7 },
  ])

  await assert.rejects(commit(store, 'main', root, { base, blocks: blocks.slice(1) }), { code: 'INCOMPLETE' })
  await assert.rejects(
    commit(store, 'main', root, { base, blocks: [{ cid: root, bytes: noise(1, 9) }] }),
    /do not hash to/,
  )
  await assert.rejects(commit(store, 'main', root, { blocks }), { code: 'CONFLICT' })
  assert.deepEqual(await store.target('main'), base)
})

test('two lines are merged from their base', async () => {
  const store = new MemoryStore()
  const base = await save(store, 'ours', await note('base'))
  await bind(store, 'theirs', 'ours')
  const [ours, theirs] = [await save(store, 'ours', await note('a')), await save(store, 'theirs', await note('b'))]
  assert.deepEqual(await mergeBases(store, ours, 'theirs'), [base])
  await assert.rejects(bind(store, 'theirs', ours), { code: 'CONFLICT' })

  const { root, blocks } = await note('ab')
  const merge = await commit(store, 'ours', root, { base: theirs, merged: ours, blocks })
  assert.deepEqual(await bind(store, 'theirs', 'ours'), merge)
  await remove(store, 'theirs')
  await assert.rejects(log(store, 'theirs'), { code: 'NOT_FOUND' })
})

test('a CAR file is read by @ipld/car, and imported from each kind of source', async () => {
  const [store, dag] = [new MemoryStore(), await tree(150, (i) => noise(i, 30_000))]
  await save(store, 'main', dag)
  const car = await bytesOf(exportCar(store, 'main', { path: '/' }))
  const reader = await CarReader.fromBytes(car)
  assert.deepEqual(await reader.getRoots(), [dag.root])
  for (const { cid, bytes } of dag.blocks) assert.equal(Buffer.compare((await reader.get(cid))?.bytes ?? car, bytes), 0)

  const node = Readable.from([car.subarray(0, 9), car.subarray(9)])
  for (const source of [car, car.buffer, new Blob([car]), new Blob([car]).stream(), node]) {
    const copy = new MemoryStore()
    const { ok, progress } = await importCar(copy, source, { name: 'in' })
    assert.deepEqual([ok, progress.blocks, await copy.target('in')], [true, dag.blocks.length, dag.root])
  }
})

test('a bad CAR file binds nothing', async () => {
  const [store, copy] = [new MemoryStore(), new MemoryStore()]
  await save(store, 'main', await note('hello'))
  const car = await bytesOf(exportCar(store, 'main'))
  await assert.rejects(importCar(copy, car.with(-1, 0), { name: 'in' }), { code: 'CORRUPT', message: /at byte \d+/ })
  await assert.rejects(importCar(copy, car.subarray(0, -1), { name: 'in' }), { code: 'CORRUPT' })
  await assert.rejects(importCar(copy, 'file.car' as never, { name: 'in' }), TypeError)
  assert.deepEqual(await copy.names(), [])
})

test('an export waits for its reader, and fails its stream', async () => {
  const store = new MemoryStore()
  await save(store, 'main', await tree(200, (i) => noise(i, 100_000)))
  let written = 0
  const reader = exportCar(store, 'main', { onProgress: (progress) => (written = progress.written) }).getReader()
  await reader.read()
  await save(store, 'other', await tree(200, (i) => noise(i, 10_000)))
  assert.ok(written > 0 && written < 2 << 20, `${written} bytes were written for one read`)
  await reader.cancel()
  await assert.rejects(bytesOf(exportCar(store, 'absent')), { code: 'NOT_FOUND' })
})

test('a file that cannot be opened rejects, and a stream that nobody reads lets the process end', () => {
  const script = `
    import { createReadStream } from 'node:fs'
    import { MemoryStore, exportCar, importCar } from 'dagsync'
    import { note, save } from ${JSON.stringify(new URL('dags.js', import.meta.url))}
    const store = new MemoryStore()
    await importCar(store, createReadStream('absent.car'), { name: 'x' }).catch(({ cause }) => console.log(cause.code))
    await save(store, 'x', await note('words'))
    exportCar(store, 'x')`
  const printed = execFileSync(process.execPath, ['--input-type=module', '-e', script], { timeout: 60_000 })
  assert.equal(String(printed), 'ENOENT\n')
})

test('a session refuses options that it would ignore, and closes streams that it never used', async () => {
  const [store, url] = [new MemoryStore(), 'ws://127.0.0.1:1']
  await assert.rejects(push(url, store, 'public' as never), /expected an object/)
  await assert.rejects(push(url, store, { names: 'public' } as never), /names: not an option of push/)
  const [up, down] = [new TransformStream<Uint8Array>(), new TransformStream<Uint8Array, Uint8Array>()]
  const streams = { readable: down.readable, writable: up.writable }
  await assert.rejects(push(streams, store, { signal: AbortSignal.abort() }), { name: 'AbortError' })
  assert.ok((await up.readable.getReader().read()).done)
})

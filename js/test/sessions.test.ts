import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import type { AddressInfo } from 'node:net'
import { join } from 'node:path'
import { Readable, Writable } from 'node:stream'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { pathToFileURL } from 'node:url'

import { MemoryStore, type PullOptions, type Streams, pull, push } from 'dagsync'
import { WebSocketServer } from 'ws'

import { noise, note, save, text, tree } from './dags.js'
import { COMMAND, PACKAGE, hub, relay, scratch, served } from './world.js'

const TOKEN = 'a-token-for-tests-only'
const silent = (): Streams => ({ readable: new ReadableStream(), writable: new WritableStream() })

test('a pull decodes compressed packs and deltas, and a push makes them', async (t) => {
  const [server, files, store] = [await hub(t), join(scratch(), 'files'), new MemoryStore()]
  const table = text(1, 3 << 20)
  mkdirSync(files)
  const snapshot = async () => {
    writeFileSync(join(files, 'table'), table)
    await server.command('snapshot', files, '--name', 'main')
  }
  await snapshot()
  const { progress: cold } = await pull(server.url, store)
  assert.ok(cold.read < 0.7 * cold.bytes)
  const other = await hub(t)
  assert.ok((await push(other.url, store)).progress.written < 0.7 * cold.bytes)

  for (let place = 0; place < table.length; place += 50_000) table[place] = 33
  await snapshot()
  const { progress: update, changes } = await pull(server.url, store)
  assert.deepEqual(
    changes.map(({ status }) => status),
    ['fast-forward'],
  )
  assert.ok(update.read < update.bytes / 50)
  assert.ok((await push(other.url, store)).progress.written < update.bytes / 20)
  await other.command('restore', 'main', `${files}.copy`)
  assert.ok(readFileSync(`${files}.copy/table`).equals(table))
})

test('web streams over the pipes of a process will do, with a selection and new names', async (t) => {
  const [{ directory }, store, copy] = [await hub(t), new MemoryStore(), new MemoryStore()]
  const remote = () => {
    const args = ['--store', directory, 'serve', '--stdio', '--allow', 'push']
    const { stdin, stdout } = spawn(COMMAND, args, { stdio: ['pipe', 'pipe', 'ignore'] })
    return { readable: Readable.toWeb(stdout), writable: Writable.toWeb(stdin) } as Streams
  }
  for (const name of ['a/1', 'a/2', 'b']) await save(store, name, await note(name))
  assert.ok((await push(remote, store)).ok)
  await pull(remote(), copy, { select: 'a/*' })
  await pull(remote, copy, { rename: [{ remote: 'b', local: 'hub/b' }] })
  assert.deepEqual((await copy.names()).map(({ name }) => name).sort(), ['a/1', 'a/2', 'hub/b'])

  await save(store, 'a/1', await note('ours'))
  await save(copy, 'a/1', await note('theirs'))
  await push(remote, store)
  const { ok, changes } = await pull(remote, copy, { select: 'a/1' })
  assert.deepEqual([ok, changes[0]?.conflict], [false, 'diverged'])
  assert.equal((await pull(remote, copy, { select: 'a/1', force: true })).changes[0]?.status, 'forced')
})

test('a token opens its own names, and errors carry their codes', async (t) => {
  const [tokens, store] = [join(scratch(), 'tokens'), new MemoryStore()]
  writeFileSync(tokens, `alice ${TOKEN} --expose "alice/*" --allow push\n`, { mode: 0o600 })
  const { url } = await hub(t, ['--tokens', tokens])
  for (const name of ['alice/notes', 'bob/notes']) await save(store, name, await note(name))
  const { changes } = await push(url, store, { token: TOKEN })
  assert.deepEqual(Object.fromEntries(changes.map((it) => [it.name, it.status])), {
    'alice/notes': 'created',
    'bob/notes': 'denied',
  })
  for (const token of [undefined, `${TOKEN}!`]) {
    await assert.rejects(pull(url, store, { token }), { name: 'DagsyncError', code: 'DENIED', remote: true })
  }
  await assert.rejects(pull(url, store, { token: TOKEN, select: 'bob/notes' }), { code: 'NOT_FOUND', remote: false })
  await assert.rejects(pull(url, new MemoryStore({ hash: 'blake3' }), { token: TOKEN }), { code: 'UNSUPPORTED' })
})

test('a token is not sent in the clear beyond loopback', async () => {
  // It is aborted from the start, so that nothing is dialled even if the check is lost.
  const options = { token: TOKEN, signal: AbortSignal.abort() }
  for (const host of ['hub.invalid', '127.0.0.1.invalid', 'localhost.invalid']) {
    await assert.rejects(pull(`ws://${host}`, new MemoryStore(), options), { code: 'DENIED', remote: false })
  }
  for (const url of ['wss://hub.invalid', 'ws://localhost', 'ws://[::1]', 'ws://127.1']) {
    await assert.rejects(pull(url, new MemoryStore(), options), { name: 'AbortError' })
  }
})

test('a wrong argument is a TypeError that names it', async () => {
  const store = new MemoryStore()
  const wrong: object[] = [
    { depth: 0 },
    { depth: 1.5 },
    { select: 7 },
    { select: ['a\n'] },
    { mirror: 'yes' },
    { filter: 'some' },
    { timeout: -1 },
    { token: TOKEN },
  ]
  for (const options of wrong) {
    await assert.rejects(pull(silent(), store, options), {
      name: 'TypeError',
      message: new RegExp(`^${Object.keys(options).join()}: `),
    })
  }
  for (const remote of ['127.0.0.1:1', 'tcp://127.0.0.1:1', 'ws://', 'ws://me:secret@127.0.0.1:1', {}, undefined]) {
    await assert.rejects(pull(remote as string, store), TypeError)
  }
  await assert.rejects(pull(silent(), undefined as never), /expected a store/)
})

test('a pull that was cut or aborted resumes', async (t) => {
  const [server, origin] = [await hub(t), new MemoryStore()]
  const tip = await save(origin, 'main', await tree(1000, (i) => noise(i, 10_000)))
  await push(server.url, origin)
  const resumes = async (url: string, options: PullOptions, failure: object) => {
    const store = new MemoryStore()
    await assert.rejects(pull(url, store, options), failure)
    assert.equal(await store.target('main'), undefined)
    assert.ok((await pull(server.url, store)).progress.blocks < 700)
    assert.deepEqual([await store.target('main'), await store.orphans()], [tip, []])
  }
  await resumes(await relay(t, server.url, 5e6, (client) => client.end()), {}, { code: 'CUT', retryable: true })
  const stop = new AbortController()
  const onProgress: PullOptions['onProgress'] = ({ blocks }) => {
    if (blocks > 400) stop.abort(new RangeError('enough'))
  }
  await resumes(server.url, { signal: stop.signal, onProgress }, RangeError)
})

test('a push to serve that was cut resumes', async () => {
  const [origin, copy] = [new MemoryStore(), new MemoryStore()]
  await save(origin, 'main', await tree(300, (i) => noise(i, 10_000)))
  const cut = served(copy, { allow: ['push'] }, 2e6)
  await assert.rejects(push(cut, origin), { code: 'CUT' })
  await cut.done
  const { ok, progress } = await push(served(copy, { allow: ['push'] }), origin)
  assert.ok(ok && progress.blocks < 150)
})

test('a peer that is absent, silent or no dagsync fails the session', async (t) => {
  const [server, store] = [await hub(t), new MemoryStore()]
  await server.stop()
  await assert.rejects(pull(server.url, store), { code: 'CUT', message: /ECONNREFUSED/ })
  await assert.rejects(pull(silent(), store, { timeout: 100 }), { code: 'CUT', message: /silent for 0.1 s/ })
  const stuck = { ...silent(), writable: new WritableStream({ write: () => new Promise(() => undefined) }) }
  await assert.rejects(pull(stuck, store, { signal: AbortSignal.timeout(50) }), { name: 'TimeoutError' })

  const chat = new WebSocketServer({ host: '127.0.0.1', port: 0 }).on('connection', (socket) => socket.send('hello'))
  await once(chat, 'listening')
  t.after(() => chat.close())
  await assert.rejects(pull(`ws://127.0.0.1:${(chat.address() as AddressInfo).port}`, store), /expected bytes/)
})

test('a slow store holds back the server, and keepalives keep the session', async (t) => {
  const [server, origin, store] = [
    await hub(t, ['--allow', 'push', '--idle-timeout', '2s']),
    new MemoryStore(),
    new MemoryStore(),
  ]
  await save(origin, 'main', await tree(60, (i) => noise(i, 1 << 20)))
  await push(server.url, origin)
  const [put, stalled] = [store.put.bind(store), sleep(3500)]
  store.put = (...args) => stalled.then(() => put(...args))
  const before = process.memoryUsage().arrayBuffers
  const pulling = pull(server.url, store)
  await sleep(3000)
  assert.ok(process.memoryUsage().arrayBuffers - before < 30 << 20)
  assert.ok((await pulling).ok)
})

test('every way out frees the machine', async (t) => {
  const core = (await import(
    pathToFileURL(join(PACKAGE, 'dist/wasm/core.js')).href
  )) as typeof import('../dist/wasm/core.js')
  const origin = new MemoryStore()
  await save(origin, 'main', await tree(20, (i) => noise(i, 50_000)))
  const round = async () => {
    const fail = () => {
      throw new Error('from the caller')
    }
    const broken = Object.assign(new MemoryStore(), { put: fail })
    const tries = [
      [new MemoryStore(), {}],
      [broken, {}],
      [new MemoryStore(), { onProgress: fail }],
      [new MemoryStore(), { maxTransfer: 500_000 }],
    ] as const
    for (const [store, options] of tries) {
      const server = served(origin)
      await Promise.allSettled([pull(server, store, options), server.done])
    }
  }
  const { memory } = await core.default({ module_or_path: 'it is loaded already' })
  const free = t.mock.method(core.Machine.prototype, 'free')
  await round()
  assert.equal(free.mock.callCount(), 8)
  const size = memory.buffer.byteLength
  for (let count = 0; count < 30; count++) await round()
  assert.ok(memory.buffer.byteLength - size < 4 << 20)
})

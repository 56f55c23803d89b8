import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

import { MemoryStore, push, watch } from 'dagsync'

import { note, save } from './dags.js'
import { hub, served } from './world.js'

test('a watch follows its names through a quiet spell, a slow caller and a restart', async (t) => {
  const args = ['--allow', 'push', '--idle-timeout', '2s']
  const [server, origin, store] = [await hub(t, args), new MemoryStore(), new MemoryStore()]
  const retries: string[] = []
  const reports = watch(server.url, store, { select: 'a/*', timeout: 2500, onRetry: ({ code }) => retries.push(code) })
  t.after(() => reports.return())
  const follows = async (words: string) => {
    const tip = await save(origin, 'a/notes', await note(words))
    await save(origin, 'b', await note(words))
    await push(server.url, origin)
    while (!tip.equals((await reports.next()).value?.changes[0]?.new));
    assert.deepEqual([await store.target('a/notes'), await store.target('b')], [tip, undefined])
  }
  assert.deepEqual((await reports.next()).value?.changes, [])
  await follows('one')
  await sleep(4000)
  await follows('two')
  assert.deepEqual(retries, [])

  await server.stop()
  await hub(t, args, server)
  await follows('three')
  assert.equal(retries[0], 'CUT')
})

test('a watch ends with its loop, its signal, or a first connection that fails', async (t) => {
  const [server, store, stop] = [await hub(t), new MemoryStore(), new AbortController()]
  for await (const { ok } of watch(server.url, store)) {
    assert.ok(ok)
    break
  }
  const reports = watch(server.url, store, { signal: stop.signal })
  await reports.next()
  const waiting = reports.next()
  stop.abort()
  await assert.rejects(waiting, { name: 'AbortError' })
  const denied = watch(server.url, store, { token: 'a-token-for-tests-only', onRetry: () => assert.fail() })
  await assert.rejects(denied.next(), { code: 'DENIED' })
  await server.stop()
  await assert.rejects(watch(server.url, store).next(), { code: 'CUT' })
})

test('a server that cannot wait is polled, and only changes are reported', async (t) => {
  const [origin, store] = [new MemoryStore(), new MemoryStore()]
  await save(origin, 'main', await note('one'))
  let polls = 0
  const remote = async () => {
    if ((polls += 1) === 3) await save(origin, 'main', await note('two'))
    return served(origin)
  }
  const reports = watch(remote, store)
  t.after(() => reports.return())
  assert.equal((await reports.next()).value?.changes[0]?.status, 'created')
  assert.equal((await reports.next()).value?.changes[0]?.status, 'fast-forward')
  assert.equal(polls, 3)
})

test('two watchers of one store each hear of every move, and return ends one that waits', async (t) => {
  const [server, origin, store] = [await hub(t, ['--allow', 'push']), new MemoryStore(), new MemoryStore()]
  const both = [watch(server.url, store), watch(server.url, store)]
  await Promise.all(both.map((reports) => reports.next()))
  for (const words of ['one', 'two', 'three', 'four']) {
    const tip = await save(origin, 'notes', await note(words))
    await push(server.url, origin)
    for (const reports of both) assert.ok(tip.equals((await reports.next()).value?.changes[0]?.new))
  }
  for (const reports of both) {
    const waiting = reports.next()
    await reports.return()
    assert.ok((await waiting).done)
  }
})

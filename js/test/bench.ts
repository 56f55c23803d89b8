// Times blocks into IndexedDB beside `@ipld/car` with `blockstore-idb`, and finds the page's longest task.
//
//     npm run bench [-- ROUNDS]

import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

import { MemoryStore, exportCar, push } from 'dagsync'
import type { Page } from 'playwright-core'

import { noise, save, text, tree } from './dags.js'
import { install, launch, open, publish } from './site.js'
import { hub, scratch } from './world.js'

type Work = (page: Page) => Promise<number>

const [BLOCKS, SIZE, ROUNDS] = [20_000, 1000, Number(process.argv[2] ?? 3)]
const steps: (() => unknown)[] = []
const scope = { after: (step: () => unknown) => steps.push(step) }

try {
  const app = await install()
  const origin = await publish(scope, app)
  const start = () => hub(scope, ['--allow', 'push', '--origin', origin])
  const inBrowser = async <T>(work: (page: Page) => Promise<T>, profile?: string) => {
    const browser = await launch(scope, profile)
    const page = await open(browser, `${origin}/test.html`)
    // The browser is still busy starting.
    await page.waitForTimeout(1000)
    return work(page).finally(() => browser.close())
  }
  const trace = async (name: string, work: Work, profile?: string) => {
    console.log(`${name}: ${await inBrowser((page) => longestTask(page, work), profile)}`)
  }

  // The longest steps are those that decode a full batch against a full set of bases.
  const [large, other, files, profile] = [await start(), await start(), join(scratch(), 'files'), scratch()]
  const table = text(1, 20 << 20)
  mkdirSync(files)
  for (const version of ['20 MiB of text', 'an edit to each of its blocks']) {
    writeFileSync(join(files, 'table'), table)
    await large.command('snapshot', files, '--name', 'main')
    await trace(`pull of ${version}`, (page) => page.evaluate(sync, ['pull', large.url] as const), profile)
    await trace(`push of ${version}`, (page) => page.evaluate(sync, ['push', other.url] as const), profile)
    for (let place = 0; place < table.length; place += 50_000) table[place] = 33
  }

  const [store, dag, small] = [new MemoryStore(), await tree(BLOCKS, (i) => noise(i, SIZE)), await start()]
  await save(store, 'main', dag)
  await push(small.url, store)
  writeFileSync(join(app, 'dist/small.car'), Buffer.from(await new Response(exportCar(store, 'main')).arrayBuffer()))
  const count = dag.blocks.length + 1
  const pull: Work = (page) => page.evaluate(ours, { url: small.url, count })
  await trace(`pull of ${BLOCKS} blocks`, pull)

  const field: [string, Work, number[]][] = [
    ['importCar', (page) => page.evaluate(ours, { count }), []],
    ['pull', pull, []],
    ['@ipld/car and blockstore-idb', (page) => page.evaluate(peer, count), []],
  ]
  for (let round = 0; round < ROUNDS; round++) {
    for (const [, work, times] of field) times.push(await inBrowser(work))
  }
  const medians = field.map(([, , times]) => times.sort((a, b) => a - b)[ROUNDS >> 1] ?? NaN)
  for (const [place, [name]] of ROUNDS > 0 ? field.entries() : []) {
    const [ms = NaN, slowest = NaN] = [medians[place], medians.at(-1)]
    console.log(
      `${name}: ${BLOCKS} blocks of ${SIZE} bytes in ${(ms / 1000).toFixed(2)} s, ${(slowest / ms).toFixed(2)}×`,
    )
  }
} finally {
  for (const step of steps.reverse()) await step()
}

/** Tracing slows the work, so these runs are not compared. Unlike wall time, CPU time ignores other processes. */
async function longestTask(page: Page, work: Work): Promise<string> {
  const [session, events] = [await page.context().newCDPSession(page), [] as Record<string, unknown>[]]
  session.on('Tracing.dataCollected', ({ value }) => events.push(...value))
  await session.send('Tracing.start', { categories: '-*,disabled-by-default-devtools.timeline' })
  await work(page)
  await Promise.all([new Promise((done) => session.once('Tracing.tracingComplete', done)), session.send('Tracing.end')])
  const threads = events.filter(({ args }) => JSON.stringify(args ?? {}).includes('"CrRendererMain"'))
  const tasks = events.filter(({ name, tid }) => name === 'RunTask' && threads.some((thread) => thread.tid === tid))
  if (tasks.length === 0) throw new Error('the trace holds no task')
  const longest = (key: string) =>
    Math.round(tasks.reduce((max, task) => Math.max(max, Number(task[key] ?? 0)), 0) / 1000)
  return `the longest task takes ${longest('dur')} ms, or ${longest('tdur')} ms of CPU`
}

async function peer(count: number): Promise<number> {
  const start = performance.now()
  const store = await lib.peerImport('/small.car', 'bench', 256)
  const [ms, stored] = [performance.now() - start, []] as [number, unknown[]]
  for await (const { cid } of store.getAll()) stored.push(cid)
  if (stored.length !== count) throw new Error(`${stored.length} blocks were stored`)
  return ms
}

async function ours({ url, count }: { url?: string; count: number }): Promise<number> {
  const start = performance.now()
  const store = await lib.IndexedDBStore.open('bench')
  if (url) await lib.pull(url, store)
  else await lib.importCar(store, (await fetch('/small.car')).body as ReadableStream<Uint8Array>, { name: 'main' })
  const [ms, stored] = [performance.now() - start, await store.keys()]
  if (stored.length !== count || !(await store.target('main'))) throw new Error(`${stored.length} blocks were stored`)
  return ms
}

async function sync([op, url]: readonly ['pull' | 'push', string]): Promise<number> {
  const { ok, progress } = await lib[op](url, await lib.IndexedDBStore.open('bench'))
  if (!ok || progress.bytes < 18 << 20) throw new Error(`${progress.bytes} bytes were moved`)
  return progress.bytes
}

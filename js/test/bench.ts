// Times blocks into IndexedDB beside `@ipld/car` with `blockstore-idb`, and the longest that the page is held up.
//
//     npm run bench [-- ROUNDS]

import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

import { MemoryStore, exportCar, push } from 'dagsync'
import type { Page } from 'playwright-core'

import { noise, save, text, tree } from './dags.js'
import { install, launch, open, publish } from './site.js'
import { hub, scratch } from './world.js'

interface Timing {
  ms: number
  gap: number
  longTasks: number
}

const [BLOCKS, SIZE, ROUNDS] = [20_000, 1000, Number(process.argv[2] ?? 3)]
const steps: (() => unknown)[] = []
const scope = { after: (step: () => unknown) => steps.push(step) }
const results = new Map<string, Timing[]>()

try {
  const app = await install()
  const origin = await publish(scope, app)
  const policy = ['--allow', 'push', '--origin', origin]
  const measure = async (name: string, work: (page: Page) => Promise<Timing>, profile?: string) => {
    const browser = await launch(scope, profile)
    const page = await open(browser, `${origin}/test.html`)
    // The browser is still busy starting.
    await page.waitForTimeout(1500)
    const timing = await work(page)
    console.error(`${name}: ${Math.round(timing.ms)} ms, and a timer waited ${Math.round(timing.gap)} ms`)
    results.set(name, [...(results.get(name) ?? []), timing])
    await browser.close()
  }

  const [store, dag, small] = [new MemoryStore(), await tree(BLOCKS, (i) => noise(i, SIZE)), await hub(scope, policy)]
  await save(store, 'main', dag)
  await push(small.url, store)
  writeFileSync(
    join(app, 'dist/small.car'),
    new Uint8Array(await new Response(exportCar(store, dag.root)).arrayBuffer()),
  )

  for (let round = 0; round < ROUNDS; round++) {
    await measure('importCar', (page) => page.evaluate(ours, { count: dag.blocks.length }))
    await measure('pull', (page) => page.evaluate(ours, { url: small.url, count: dag.blocks.length + 1 }))
    await measure('@ipld/car and blockstore-idb', (page) =>
      page.evaluate(peer, { width: 256, count: dag.blocks.length }),
    )
  }

  // The longest steps are those that decode a full batch against a full set of bases.
  const [large, other, files, profile] = [
    await hub(scope, policy),
    await hub(scope, policy),
    join(scratch(), 'files'),
    scratch(),
  ]
  const table = text(1, 64 << 20)
  mkdirSync(files)
  for (const version of ['64 MiB of text', 'an edit to each of its blocks']) {
    writeFileSync(join(files, 'table'), table)
    await large.command('snapshot', files, '--name', 'main')
    await measure(`pull of ${version}`, (page) => page.evaluate(sync, { op: 'pull', url: large.url } as const), profile)
    await measure(`push of ${version}`, (page) => page.evaluate(sync, { op: 'push', url: other.url } as const), profile)
    for (let place = 0; place < table.length; place += 50_000) table[place] = 33
  }
} finally {
  for (const step of steps.reverse()) await step()
}

const median = (timings: Timing[]) => timings.map(({ ms }) => ms).sort((a, b) => a - b)[timings.length >> 1] ?? NaN
const best = Math.min(...[...results].filter(([name]) => name.startsWith('@')).map(([, timings]) => median(timings)))
const row = (name: string, timings: Timing[]) => ({
  'median, s': Number((median(timings) / 1000).toFixed(2)),
  ...(['importCar', 'pull'].includes(name) && { 'times as fast': Number((best / median(timings)).toFixed(2)) }),
  'longest wait of a timer, ms': Math.round(Math.max(...timings.map(({ gap }) => gap))),
  'tasks over 50 ms': timings.reduce((sum, { longTasks }) => sum + longTasks, 0),
})
console.log(`${BLOCKS} blocks of ${SIZE} bytes, in ${ROUNDS} rounds; the last four rows are one run each`)
console.table(Object.fromEntries([...results].map(([name, timings]) => [name, row(name, timings)])))

async function peer({ width, count }: { width: number; count: number }): Promise<Timing> {
  const { value: store, ...timing } = await lib.timed(() => lib.peerImport('/small.car', 'bench', width))
  const stored = []
  for await (const { cid } of store.getAll()) stored.push(cid)
  if (stored.length !== count) throw new Error(`${stored.length} blocks were stored`)
  return timing
}

async function ours({ url, count }: { url?: string; count: number }): Promise<Timing> {
  const { value: store, ...timing } = await lib.timed(async () => {
    const store = await lib.IndexedDBStore.open('bench')
    if (url) await lib.pull(url, store)
    else await lib.importCar(store, (await fetch('/small.car')).body as ReadableStream<Uint8Array>, { name: 'main' })
    return store
  })
  const stored = await store.keys()
  if (stored.length !== count || !(await store.target('main'))) throw new Error(`${stored.length} blocks were stored`)
  return timing
}

async function sync({ op, url }: { op: 'pull' | 'push'; url: string }): Promise<Timing> {
  const { value: report, ...timing } = await lib.timed(async () => lib[op](url, await lib.IndexedDBStore.open('bench')))
  if (!report.ok || report.progress.bytes < 60 << 20) throw new Error(`${report.progress.bytes} bytes were moved`)
  return timing
}

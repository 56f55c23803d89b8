import assert from 'node:assert/strict'
import { readFileSync, readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { after, test } from 'node:test'
import { gzipSync } from 'node:zlib'

import { MemoryStore, pull, push } from 'dagsync'
import type { Page } from 'playwright-core'
import { build } from 'vite'

import { noise, note, save, tree } from './dags.js'
import { install, launch, open, publish } from './site.js'
import { PACKAGE, exec, hub, relay, scratch } from './world.js'

const app = await install()
const origin = await publish({ after }, app)
const [browser, TEST] = [await launch({ after }), `${origin}/test.html`]
const HUB = ['--allow', 'push', '--origin', origin]

test('under Node it type-checks, pulls and pushes', async (t) => {
  const [server, store] = [await hub(t), new MemoryStore()]
  await save(store, 'main', await note('hello'))
  await push(server.url, store)
  const script = `
    import { MemoryStore, bind, pull, push } from 'dagsync'
    import 'dagsync/blockstore'
    const store = new MemoryStore()
    await pull('${server.url}', store)
    await bind(store, 'copy', 'main')
    await push('${server.url}', store)`
  writeFileSync(join(app, 'script.ts'), script)
  await exec(join(PACKAGE, 'node_modules/.bin/tsc'), ['--strict', '--module', 'nodenext', 'script.ts'], app)
  await exec(process.execPath, ['script.js'], app)
  const { advertised } = await pull(server.url, store)
  assert.deepEqual(advertised.get('copy'), await store.target('main'))
})

test('a bundle of all of it does not grow past 650 kB gzipped', async (t) => {
  const [input, outDir] = [join(app, 'all.js'), join(app, 'all')]
  writeFileSync(input, `import * as a from 'dagsync'; import * as b from 'dagsync/blockstore'; globalThis.all = [a, b]`)
  await build({ root: app, logLevel: 'warn', build: { outDir, assetsDir: '', rolldownOptions: { input } } })
  const sizes = readdirSync(outDir).map((file) => [file, gzipSync(readFileSync(join(outDir, file))).length] as const)
  t.diagnostic(sizes.map((entry) => entry.join(': ')).join(', '))
  assert.ok(sizes.some(([file]) => file.endsWith('.wasm')))
  assert.ok(sizes.reduce((sum, [, size]) => sum + size, 0) <= 650_000)
})

for (const socket of ['WebSocketStream', 'WebSocket']) {
  test(`a page pushes and pulls with a token, over a ${socket}`, async (t) => {
    const [tokens, token] = [join(scratch(), 'tokens'), 'a-token-for-tests-only']
    writeFileSync(tokens, `page ${token} --expose "*" --allow push\n`, { mode: 0o600 })
    const [server, page] = [await hub(t, ['--tokens', tokens, '--origin', origin]), await open(browser, TEST)]
    const unlisted = await hub(t)
    const results = await page.evaluate(
      async ({ url, unlisted, token, socket }) => {
        if (!(socket in globalThis)) throw new Error(`this browser has no ${socket}`)
        if (socket === 'WebSocket') Reflect.deleteProperty(globalThis, 'WebSocketStream')
        const [store, copy] = [new lib.MemoryStore(), await lib.IndexedDBStore.open(socket)]
        const tip = await lib.save(store, 'main', await lib.tree(100, (i) => lib.text(i, 100_000)))
        await lib.push(url, store, { token })
        await lib.pull(url, copy, { token })
        const code = (error: unknown) => error instanceof lib.DagsyncError && error.code
        return [
          tip.equals(await copy.target('main')),
          await lib.pull(url, copy).catch(code),
          await lib.pull(unlisted, copy).catch(code),
        ]
      },
      { url: server.url, unlisted: unlisted.url, token, socket },
    )
    assert.deepEqual(results, [true, 'DENIED', 'CUT'])
    await server.command('verify')
  })
}

test('IndexedDB keeps the contract, its hash function, and out of other databases', async () => {
  const page = await open(browser, TEST)
  await page.evaluate(() => lib.check(() => lib.IndexedDBStore.open(crypto.randomUUID())))
  const reopen = page.evaluate(async () => {
    await (await lib.IndexedDBStore.open('hashed', { hash: 'blake3' })).put([])
    await lib.IndexedDBStore.open('hashed', { hash: 'sha2-256' })
  })
  await assert.rejects(reopen, /uses blake3, not sha2-256/)
  const foreign = page.evaluate(() => (indexedDB.open('foreign'), lib.IndexedDBStore.open('foreign')))
  await assert.rejects(foreign, /is not a dagsync store/)
})

test('two tabs that commit at once lose no update', async () => {
  const race = async (tab: string) => {
    const store = await lib.IndexedDBStore.open('race')
    let lost = 0
    for (let done = 0; done < 30;) {
      const [base, { root, blocks }] = [await store.target('main'), await lib.note(`${tab} ${done}`)]
      const isConflict = (error: unknown) => error instanceof lib.DagsyncError && error.code === 'CONFLICT'
      await lib.commit(store, 'main', root, { base, blocks }).then(
        () => (done += 1),
        (error: unknown) => (isConflict(error) ? (lost += 1) : Promise.reject(error as Error)),
      )
    }
    return lost
  }
  const [one, two] = [await open(browser, TEST), await open(browser, TEST)]
  const [a, b] = await Promise.all([one.evaluate(race, 'one'), two.evaluate(race, 'two')])
  assert.ok(a + b > 0, 'the tabs never met')
  assert.equal(
    await one.evaluate(async () => (await lib.log(await lib.IndexedDBStore.open('race'), 'main')).length),
    60,
  )
})

test('a pull resumes after its tab was closed', async (t) => {
  const [server, store] = [await hub(t, HUB), new MemoryStore()]
  const tip = await save(store, 'main', await tree(2000, (i) => noise(i, 3000)))
  await push(server.url, store)

  const first = await open(browser, TEST)
  const stalling = await relay(t, server.url, 4e6, () => undefined)
  await first.evaluate(async (url) => {
    const store = await lib.IndexedDBStore.open('resume')
    void lib.pull(url, store)
    while ((await store.orphans()).length < 1000) await new Promise((resolve) => setTimeout(resolve, 50))
  }, stalling)
  await first.close()

  const second = await open(browser, TEST)
  const { before, blocks, after } = await second.evaluate(async (url) => {
    const store = await lib.IndexedDBStore.open('resume')
    const [before, { progress }] = [await store.names(), await lib.pull(url, store)]
    await new Response(lib.exportCar(store, 'main')).blob()
    return { before, blocks: progress.blocks, after: String(await store.target('main')) }
  }, server.url)
  assert.deepEqual([before, after], [[], tip.toString()])
  assert.ok(blocks < 1100, `${blocks} blocks were sent again`)
})

test('the notes of two browsers converge after offline edits, and survive a reload', async (t) => {
  const server = await hub(t, HUB)
  const url = `${origin}/?hub=${server.url}`
  const [phone, laptop] = [await open(browser, url), await open(await launch(t), url)]
  const shows = (page: Page, texts: string[]) =>
    page.waitForFunction(
      (json) => JSON.stringify(Array.from(document.querySelectorAll('textarea'), (it) => it.value)) === json,
      JSON.stringify(texts),
      { polling: 20 },
    )
  const add = async (page: Page, text: string) => {
    await page.getByLabel('New note').fill(text)
    await page.keyboard.press('Enter')
  }
  await phone.getByText('Synced').waitFor()
  for (const text of ['Buy milk', 'Fly a kite', 'Do the taxes']) await add(phone, text)
  await shows(laptop, ['Buy milk', 'Fly a kite', 'Do the taxes'])

  for (const page of [phone, laptop]) await page.getByLabel('Work offline').check()
  await phone.locator('textarea').nth(0).fill('Buy milk and tea')
  await phone.locator('textarea').nth(1).fill('Fly a red kite')
  await phone.getByText('Edited a note').nth(1).waitFor()
  await laptop.locator('textarea').nth(1).fill('Fly a box kite')
  await laptop.getByLabel('Delete note').nth(2).click()
  await add(laptop, 'Pack boots')
  await shows(laptop, ['Buy milk', 'Fly a box kite', 'Pack boots'])
  await phone.reload()
  await shows(phone, ['Buy milk and tea', 'Fly a red kite', 'Do the taxes'])

  const merged = ['Buy milk and tea', 'Fly a box kite\nFly a red kite', 'Pack boots']
  await Promise.all([phone, laptop].map((page) => page.getByLabel('Work offline').uncheck()))
  for (const page of [phone, laptop]) await shows(page, merged).then(() => page.getByText('Synced').waitFor())
  await laptop.screenshot({ path: join(PACKAGE, 'build/notes.png') })

  await server.command('verify')
  await server.stop()
  await laptop.reload()
  await laptop.getByText('Cannot reach').waitFor()
  await shows(laptop, merged)
})

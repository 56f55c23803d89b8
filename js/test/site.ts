// The packed file, installed outside the checkout, with pages that Vite builds on it and Chromium opens.

import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs'
import { delimiter, join } from 'node:path'

import { type BrowserContext, type Page, chromium } from 'playwright-core'
import { build, preview } from 'vite'

import type {} from './page.js'
import { PACKAGE, type Scope, exec, scratch } from './world.js'

/** Returns the directory of a new project that depends on the packed file. */
export async function install(): Promise<string> {
  const app = scratch()
  const packed = await exec('npm', ['pack', '--ignore-scripts', '--silent', '--pack-destination', app], PACKAGE)
  const ours = JSON.parse(readFileSync(join(PACKAGE, 'package.json'), 'utf8')) as {
    devDependencies: Record<string, string>
  }
  const others = ['@ipld/car', '@ipld/dag-cbor', 'blockstore-idb'].map(
    (name) => [name, ours.devDependencies[name]] as const,
  )
  const dependencies = { dagsync: `file:${packed.trim()}`, ...Object.fromEntries(others) }
  writeFileSync(join(app, 'package.json'), JSON.stringify({ type: 'module', dependencies }))
  await exec('npm', ['install', '--prefer-offline', '--no-audit', '--no-fund'], app)
  return app
}

/** Builds the example as `/`, and `page.ts` as `/test.html`. Returns the origin that serves them. */
export async function publish(scope: Scope, app: string): Promise<string> {
  for (const file of ['index.html', 'style.css', 'main.ts', 'notes.ts'])
    cpSync(join(PACKAGE, 'example', file), join(app, file))
  for (const file of ['page.js', 'dags.js', 'contract.js']) cpSync(join(PACKAGE, 'build', file), join(app, file))
  writeFileSync(
    join(app, 'test.html'),
    '<link rel="icon" href="data:," /><script type="module" src="page.js"></script>',
  )
  const input = ['index.html', 'test.html'].map((file) => join(app, file))
  await build({ root: app, logLevel: 'warn', build: { rolldownOptions: { input } } })
  const server = await preview({ root: app, logLevel: 'warn', preview: { host: '127.0.0.1', port: 0 } })
  scope.after(() => server.close())
  return new URL(server.resolvedUrls?.local[0] ?? '').origin
}

/** A browser with its profile on disk, as a user's is. A private window keeps IndexedDB in memory. */
export async function launch(scope: Scope, profile = scratch()): Promise<BrowserContext> {
  const executablePath =
    process.env.CHROMIUM ??
    process.env.PATH?.split(delimiter)
      .map((dir) => join(dir, 'chromium'))
      .find(existsSync)
  if (!executablePath) throw new Error('put chromium on the PATH, or set CHROMIUM')
  const args = [
    '--disable-gpu',
    '--disable-quic',
    '--disable-background-networking',
    '--disable-component-update',
    '--disable-sync',
  ]
  const browser = await chromium.launchPersistentContext(profile, {
    executablePath,
    args,
    viewport: { width: 1000, height: 520 },
  })
  scope.after(() => browser.close())
  return browser
}

/** Opens a tab, in which an uncaught error fails the process. */
export async function open(browser: BrowserContext, url: string): Promise<Page> {
  const page = await browser.newPage()
  page.on('pageerror', (error) => {
    throw error
  })
  await page.goto(url)
  return page
}

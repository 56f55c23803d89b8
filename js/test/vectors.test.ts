import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { join } from 'node:path'
import { test } from 'node:test'

import { COMMAND, PACKAGE } from './world.js'

test('every session vector passes, but for the two whose server waits for a move', (t) => {
  const peer = [process.execPath, join(PACKAGE, 'build/peer.js')]
  const { stdout } = spawnSync(COMMAND, ['conform', join(PACKAGE, '../vectors'), '--timeout', '60s', '--', ...peer], {
    encoding: 'utf8',
  })
  assert.match(stdout, /^\d+ passed, 0 failed, 2 skipped\n$/)
  t.diagnostic(stdout.trim())
})

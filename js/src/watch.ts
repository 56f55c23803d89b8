// Following a server's names as they move.

import { run, settings } from './driver.js'
import { DagsyncError } from './error.js'
import { checkOptions } from './options.js'
import { type Dialer, type Remote, dialer } from './remote.js'
import type { Store } from './stores/store.js'
import { atMost } from './turn.js'
import type { Report, WatchOptions } from './types.js'
import * as core from './wasm/core.js'

const FIRST_RETRY_MS = 250
const LAST_RETRY_MS = 15_000
/** How often a server that cannot wait is asked. */
const POLL_MS = 2000

/**
 * Pulls, and pulls again whenever a selected name moves at the server, with a report each time.
 *
 * After a cut it reconnects, unless `remote` is one pair of streams. Leaving the loop ends it.
 */
export function watch(remote: Remote, store: Store, options: WatchOptions = {}): AsyncGenerator<Report, void> {
  const left = new AbortController()
  const generator = reports(remote, store, options, left)
  // A generator's own `return` would wait behind a `next` that waits for the server.
  const finish = generator.return.bind(generator)
  generator.return = (value) => {
    left.abort()
    return finish(value)
  }
  return generator
}

async function* reports(
  remote: Remote,
  store: Store,
  options: WatchOptions,
  left: AbortController,
): AsyncGenerator<Report, void> {
  checkOptions('watch', options)
  const server = dialer(remote, options.token)
  const signal = options.signal ? AbortSignal.any([options.signal, left.signal]) : left.signal
  // The session runs by itself, so that it sends keepalives while the caller is busy with a report.
  const { readable, writable } = new TransformStream<Report, Report>()
  const [reader, writer] = [readable.getReader(), writable.getWriter()]
  const following = follow(server, store, { ...options, signal }, (report) => writer.write(report))
  const ended = following.finally(() => void writer.close().catch(() => undefined)).catch(() => undefined)
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value
    if (!left.signal.aborted) await following
  } finally {
    left.abort()
    await reader.cancel()
    await ended
  }
}

async function follow(
  server: Dialer,
  store: Store,
  options: WatchOptions & { signal: AbortSignal },
  deliver: (report: Report) => Promise<void>,
): Promise<void> {
  const state: { isReached: boolean; backoff: number; seen?: string } = {
    isReached: false,
    backoff: FIRST_RETRY_MS,
  }
  const onReport = async (report: Report) => {
    // Another writer of the store may have got there first, so it is the targets that count.
    const kept = report.changes.filter(({ status }) => status !== 'deleted')
    const seen = JSON.stringify(kept.map(({ name, new: target, ok, status }) => [name, target, ok || status]))
    const isNews = seen !== state.seen || report.changes.some(({ ok, status }) => ok && status !== 'unchanged')
    Object.assign(state, { isReached: true, backoff: FIRST_RETRY_MS, seen })
    if (isNews) await deliver(report)
  }
  for (;;) {
    let delay = POLL_MS
    try {
      // It ends well only if the server cannot wait.
      await run(() => core.watch(store, options), { ...settings(server, options), onReport })
      if (!server.redials) return
    } catch (error) {
      if (!(error instanceof DagsyncError) || !server.redials || !(state.isReached || options.onRetry)) throw error
      // A server that is full says so before its first word.
      if (!error.retryable && !(error.remote && error.code === 'LIMIT')) throw error
      options.onRetry?.(error)
      // Watchers that were cut together should not all come back together.
      delay = state.backoff * (0.5 + Math.random() / 2)
      Object.assign(state, { backoff: Math.min(2 * state.backoff, LAST_RETRY_MS), seen: undefined })
    }
    await atMost(delay, undefined, options.signal)
  }
}

// Shares the thread with the page: work goes on for a few milliseconds, and then waits its turn.

import { nextTask } from '#platform'

const TURN_MS = 8

/** When work began, if the event loop has not come round since. */
let since: number | undefined
const waiting: (() => void)[] = []

/** Resolves at once, or in a task of its own if this turn is used up. */
export function pause(): Promise<void> {
  if (since === undefined) begin()
  else if (performance.now() - since > TURN_MS) return new Promise((resume) => waiting.push(resume))
  return Promise.resolve()
}

function begin(): void {
  since = performance.now()
  nextTask(() => {
    since = undefined
    const resume = waiting.shift()
    if (resume) {
      begin()
      resume()
    }
  })
}

/** Waits for `promise`, but no longer than `ms`, nor once `signal` has aborted. It never rejects. */
export function atMost(ms: number, promise?: Promise<unknown>, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const done = () => {
      clearTimeout(timer)
      signal?.removeEventListener('abort', done)
      resolve()
    }
    const timer = setTimeout(done, signal?.aborted ? 0 : ms)
    signal?.addEventListener('abort', done)
    promise?.then(done, done)
  })
}

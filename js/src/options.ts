// The options that each kind of session takes. One that was ignored could send every name.

import type { PullOptions, PushOptions, ServeOptions, WatchOptions } from './types.js'

const session = ['signal', 'onProgress', 'maxFrame', 'timeout', 'compress', 'maxTransfer', 'capabilities'] as const
const push = [...session, 'select', 'token', 'force', 'mirror', 'repair', 'partial'] as const
const pull = [...push, 'depth', 'rename', 'fetch', 'filter'] as const

const KNOWN = {
  push: push satisfies readonly (keyof PushOptions)[],
  pull: pull satisfies readonly (keyof PullOptions)[],
  watch: [...pull, 'onRetry'] satisfies (keyof WatchOptions)[],
  serve: [...session, 'expose', 'allow'] satisfies (keyof ServeOptions)[],
}

/** Throws unless `options` is an object with only what `kind` takes. */
export function checkOptions(kind: keyof typeof KNOWN, options: unknown): void {
  if (typeof options !== 'object' || options === null || Array.isArray(options)) {
    throw new TypeError('options: expected an object')
  }
  const known: readonly string[] = KNOWN[kind]
  const stray = Object.entries(options).find(([key, value]) => value !== undefined && !known.includes(key))
  if (stray) throw new TypeError(`${stray[0]}: not an option of ${kind}`)
}

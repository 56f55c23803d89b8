// Syncing a store with a peer.

import { run, settings } from './driver.js'
import type { Streams } from './link.js'
import { checkOptions } from './options.js'
import { type Remote, dialer } from './remote.js'
import type { Store } from './stores/store.js'
import type { PullOptions, PushOptions, Report, ServeOptions } from './types.js'
import * as core from './wasm/core.js'

/** Fetches names from a server, with every block under them that the store lacks. */
export async function pull(remote: Remote, store: Store, options: PullOptions = {}): Promise<Report> {
  checkOptions('pull', options)
  return run(() => core.pull(store, options), settings(dialer(remote, options.token), options))
}

/** Sends names to a server, with every block under them that it lacks. */
export async function push(remote: Remote, store: Store, options: PushOptions = {}): Promise<Report> {
  checkOptions('push', options)
  return run(() => core.push(store, options), settings(dialer(remote, options.token), options))
}

/** Answers one pull or push on `streams`. By default it exposes every name, read-only. */
export async function serve(streams: Streams, store: Store, options: ServeOptions = {}): Promise<Report> {
  checkOptions('serve', options)
  return run(() => core.serve(store, options), settings(dialer(streams), options))
}

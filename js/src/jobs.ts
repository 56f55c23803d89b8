// Work on one store.

import type { CID } from 'multiformats/cid'

import { run } from './driver.js'
import { DagsyncError } from './error.js'
import { type Link, asBytes, streamLink } from './link.js'
import type { Store } from './stores/store.js'
import type * as types from './types.js'
import * as core from './wasm/core.js'

/**
 * Stores `blocks`, moves `name` to a revision of `root` that follows `base`, and returns that.
 *
 * If the name has moved on from `base`, it fails with `CONFLICT` and overwrites nothing.
 */
export async function commit(store: Store, name: string, root: CID, options: types.CommitOptions = {}): Promise<CID> {
  const change = await run<types.Change>(() => core.commit(store, { ...options, name, root }), options)
  return moved(change, options.base ? 'has moved since its base was read' : 'exists, so a commit needs its base')
}

/** Points `name` at a stored DAG, which must be complete. Without `force`, only a fast-forward will do. */
export async function bind(
  store: Store,
  name: string,
  target: types.Target,
  options: types.Options & { force?: boolean } = {},
): Promise<CID> {
  const change = await run<types.Change>(() => core.bind(store, { ...options, name, target }), options)
  return moved(change, 'would not move by fast-forward')
}

/** Deletes `name`. Its blocks stay. */
export async function remove(store: Store, name: string, options: types.Options = {}): Promise<void> {
  const changes = await run<types.Change[]>(() => core.remove(store, { ...options, name }), options)
  for (const change of changes) check(change, 'has moved meanwhile')
}

/** The revisions in the history of `target`, newest first. */
export function log(
  store: Store,
  target: types.Target,
  options: types.Options & { max?: number } = {},
): Promise<types.Revision[]> {
  return run(() => core.log(store, { ...options, target }), options)
}

/**
 * The latest revisions that both targets descend from. There is one, unless the two share no
 * history, or each has merged the other.
 */
export function mergeBases(
  store: Store,
  ours: types.Target,
  theirs: types.Target,
  options: types.Options = {},
): Promise<CID[]> {
  return run(() => core.mergeBases(store, { ...options, ours, theirs }), options)
}

/** The bytes of a CAR file. */
export type CarSource = Uint8Array | ArrayBuffer | Blob | ReadableStream<Uint8Array> | AsyncIterable<Uint8Array>

/** Verifies and stores the blocks of a CARv1 or CARv2, and binds its roots. */
export function importCar(store: Store, car: CarSource, options: types.ImportOptions): Promise<types.Imported> {
  return run(() => core.importCar(store, options), { ...options, dial: () => sourceLink(car), isOpen: true })
}

/** A CARv1 of all that `targets` reach. It is written as it is read, and a failure errors the stream. */
export function exportCar(
  store: Store,
  targets: types.Target | readonly types.Target[],
  options: types.ExportOptions = {},
): ReadableStream<Uint8Array> {
  let control: TransformStreamDefaultController<Uint8Array> | undefined
  const { readable, writable } = new TransformStream<Uint8Array, Uint8Array>({
    start: (controller) => void (control = controller),
  })
  const writer = writable.getWriter()
  // Only success closes the stream, or a reader would take a part of the file for the whole.
  const link: Link = { ...streamLink({}), write: (bytes) => writer.write(bytes) }
  run(() => core.exportCar(store, { ...options, targets: [targets].flat() }), { ...options, dial: () => link })
    .then(() => writer.close())
    .catch((error: unknown) => control?.error(error))
  return readable
}

function sourceLink(car: CarSource): Link {
  const source = Object(car) as object
  if (car instanceof Blob) return streamLink({ readable: car.stream() })
  if ('getReader' in source) return streamLink({ readable: car as ReadableStream<Uint8Array> })
  const chunks =
    Symbol.asyncIterator in source ? (car as AsyncIterable<unknown>)[Symbol.asyncIterator]() : [asBytes(car)].values()
  const readable = new ReadableStream<Uint8Array>({
    pull: async (controller) => {
      const next = await chunks.next()
      if (next.done) controller.close()
      else controller.enqueue(asBytes(next.value))
    },
    cancel: async () => {
      await chunks.return?.()
    },
  })
  return streamLink({ readable })
}

function moved(change: types.Change, reason: string): CID {
  check(change, reason)
  return change.new as CID
}

function check({ name, ok, status }: types.Change, reason: string): void {
  if (ok) return
  throw status === 'incomplete' || status === 'holed'
    ? new DagsyncError({ code: 'INCOMPLETE', message: `the new target of "${name}" lacks blocks` })
    : new DagsyncError({ code: 'CONFLICT', message: `the name "${name}" ${reason}` })
}

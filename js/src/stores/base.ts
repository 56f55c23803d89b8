// What this package's own stores share.

import { equals } from 'multiformats/bytes'
import type { CID } from 'multiformats/cid'

import type { Binding, Swap, Swapped } from './store.js'

export abstract class BaseStore {
  readonly keepsHoles = true

  abstract get(keys: Uint8Array[]): Promise<(Uint8Array | undefined)[]>

  /** Where `name` points. */
  abstract target(name: string): Promise<CID | undefined>

  /** The bytes of the block that `cid` names. */
  async block({ multihash }: CID): Promise<Uint8Array | undefined> {
    const IDENTITY = 0
    const [bytes] = multihash.code === IDENTITY ? [multihash.digest] : await this.get([multihash.bytes])
    return bytes && new Uint8Array(bytes)
  }
}

/** The result of `swap`, for a name that stands at `current`. */
export function compare(swap: Swap, current: Binding | undefined): Swapped {
  const same = (a?: Uint8Array, b?: Uint8Array) => (a && b ? equals(a, b) : a === b)
  const isCurrent =
    same(swap.old?.bytes, current?.target.bytes) && (!swap.comparesHoles || same(swap.oldHoles, current?.holes))
  return isCurrent ? { done: true } : { done: false, target: current?.target }
}

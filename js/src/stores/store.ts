// The store contract.

import type { CID } from 'multiformats/cid'

type Answer<T> = T | Promise<T>

export type HashName = 'sha2-256' | 'sha2-512' | 'blake3' | 'blake2b-256'

export interface Block {
  cid: CID
  bytes: Uint8Array
}

/** A name and where it points. */
export interface Binding {
  name: string
  target: CID
  /** The record of what a thin or partial name lacks, as its swap gave it. */
  holes?: Uint8Array | undefined
}

/** A compare-and-swap of one name. `undefined` is a name that is absent or deleted. */
export interface Swap {
  name: string
  old: CID | undefined
  new: CID | undefined
  /** Under `keepsHoles`: the name's new record, and whether its present one must be `oldHoles`. */
  holes?: Uint8Array | undefined
  comparesHoles?: boolean
  oldHoles?: Uint8Array | undefined
  /** The root that gets a mark, in a store that keeps them. */
  mark?: CID | undefined
}

/** A swap that is not done says where the name points. */
export type Swapped = { done: true } | { done: false; target: CID | undefined }

/** The store's clock when a root was first bound, and each name that it was bound to. */
export interface Mark {
  clock: number
  names: string[]
}

export interface Receipt {
  names: string[]
  keys: Uint8Array[]
}

/**
 * Blocks by key, which is the bytes of a multihash, and names that point at CIDs.
 *
 * Five methods are required. Calls overlap, and those about blocks come in groups of up to 256.
 */
export interface Store {
  /** For each key, whether the block is stored. */
  has(keys: Uint8Array[]): Answer<boolean[]>
  /** For each key, the block if it is stored. */
  get(keys: Uint8Array[]): Answer<(Uint8Array | undefined)[]>
  /** Stores verified blocks, which are meant for the names in `intent`. It may hold some already. */
  put(blocks: Block[], intent: string[]): Answer<void>
  /** Every name, in any order. */
  names(): Answer<Binding[]>
  /** Makes every answered `put` durable, and then applies each swap whose name is still at `old`. */
  bind(swaps: Swap[]): Answer<Swapped[]>

  /** The hash function of every block. The default is sha2-256. */
  readonly hash?: HashName
  /** Whether `bind` and `names` keep `holes`, which `depth` and `partial` need. */
  readonly keepsHoles?: boolean
  /** For each move that a session is about to make, `undefined` to allow it, or why not. The new blocks are stored. */
  approve?(swaps: Swap[]): Answer<(string | undefined)[]>
  /** The blocks that were put for names that have not been bound since. A cut pull resumes from them. */
  orphans?(): Answer<Uint8Array[]>
  /** A push for `names` has delivered these blocks. That is kept until one of the names is bound. */
  receipt?(names: string[], keys: Uint8Array[]): Answer<void>
  /** What was kept, less any block that is not stored. A cut push to `serve` resumes from it. */
  receipts?(): Answer<Receipt[]>
  /** Every block, for `filter: 'all'`. */
  keys?(): Answer<Uint8Array[]>
  /** Forgets damaged blocks, and every mark. Each name is then a suspect until it is bound again. */
  discard?(keys: Uint8Array[]): Answer<void>
  /** The names that may lack a block. A sync checks these, and mends them if it can. */
  suspects?(): Answer<string[]>
  /** For each root, its mark. A mark vouches that all under the root is stored, so no sync walks it. */
  marks?(roots: CID[]): Answer<(Mark | undefined)[]>
  /** For each key, the clock just after the block was first stored. It goes with `marks`. */
  stamps?(keys: Uint8Array[]): Answer<(number | undefined)[]>
}

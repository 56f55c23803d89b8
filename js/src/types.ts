// The options and results of sessions and jobs. `wasm/src` reads and writes these shapes.

import type { CID } from 'multiformats/cid'

import type { DagsyncError } from './error.js'
import type { Block } from './stores/store.js'

/** A name, or a prefix that ends in `*`, or a list of them. */
export type Selection = string | readonly string[]

/** A CID, a name, or `name~N` for the revision N steps back. */
export type Target = CID | string

export interface Options {
  /** Stops the work, which then rejects with the signal's reason. Verified blocks are kept. */
  signal?: AbortSignal
  /** Called whenever a counter changes. */
  onProgress?: (progress: Progress) => void
  /** The most bytes in a block or message. The default is 64 MiB. */
  maxFrame?: number
}

export interface SessionOptions extends Options {
  /** Gives up on a peer that is silent for so many milliseconds. The default is 30 seconds, and 0 is never. */
  timeout?: number
  /** `false` turns off compression and deltas, in both directions. */
  compress?: boolean
  /** The most bytes to receive, once decoded. */
  maxTransfer?: number
  /** The optional parts of the protocol to offer. The default is all. */
  capabilities?: readonly string[]
}

export interface PushOptions extends SessionOptions {
  /** The names to sync. The default is all. */
  select?: Selection
  /** One of the server's `--tokens`. It is sent only over `wss://`, or to loopback. */
  token?: string
  /** The names that may move other than by fast-forward. */
  force?: boolean | Selection
  /** Deletes the selected names that the source lacks. */
  mirror?: boolean
  /** Hashes all that the names reach at the sink, and mends what is damaged or absent. */
  repair?: boolean
  /** Accepts names whose links lead out of them. */
  partial?: boolean
}

export interface PullOptions extends PushOptions {
  /** Fetches the trees of only the latest so many revisions. `Infinity` fetches all again. */
  depth?: number
  /** Fetches remote names under local ones, as in `{ remote: '*', local: 'hub/*' }`. `select` then defaults to none. */
  rename?: readonly { remote: string; local: string }[]
  /** Binds each local `name` to a remote `target`, or to a `path` under it. `select` then defaults to none. */
  fetch?: readonly { name: string; target: Target; path?: string }[]
  /** Which blocks outside its names the store tells the remote about. The default is `orphans`. */
  filter?: 'orphans' | 'all' | 'none'
}

export interface WatchOptions extends PullOptions {
  /** Called before each attempt to reconnect. With it, even a first connection that fails is tried again. */
  onRetry?: (error: DagsyncError) => void
}

export interface ServeOptions extends SessionOptions {
  /** The names that the client can see. The default is all. */
  expose?: Selection
  /** What it may do besides pulling. */
  allow?: readonly ('push' | 'force' | 'delete' | 'partial')[]
}

export interface CommitOptions extends Options {
  /** The revision that the edit was made from. Leave it out for a new name. */
  base?: CID | undefined
  /** For a merge, the other parent. As `base`, give the one that came from where you will push. */
  merged?: CID | undefined
  /** The blocks under the root that are not stored yet. */
  blocks?: readonly Block[]
  message?: string
  /** In Unix seconds. */
  time?: number
}

export interface ImportOptions extends Options {
  /** The name for the file's root. Several roots get `name/0`, `name/1`, and so on. */
  name: string
  /** Wraps each root in a revision, so that later syncs fast-forward. */
  commit?: boolean
  force?: boolean
  /** Accepts links that lead out of the file and the store. */
  partial?: boolean
}

export interface ExportOptions extends Options {
  /** A path under each target. `/` is a revision's tree without its history. */
  path?: string
  /** Targets that the reader holds already, whose blocks are left out. */
  exclude?: readonly Target[]
  /** Exports what there is of a thin or partial name. */
  partial?: boolean
}

export interface Progress {
  stage: 'handshake' | 'advertising' | 'negotiating' | 'transferring' | 'checking' | 'binding' | 'waiting'
  /** The blocks sent or received, and the bytes in them. */
  blocks: number
  bytes: number
  /** The bytes on the stream. */
  read: number
  written: number
}

/** What happened to one name at the sink. */
export interface Change {
  name: string
  /** Its target before, where that is known. */
  old: CID | undefined
  /** The target that was asked for. After a pull it is stored, even in a conflict. */
  new: CID | undefined
  /** Whether the name is as it was asked to be. */
  ok: boolean
  status:
    | 'unchanged'
    | 'created'
    | 'fast-forward'
    | 'forced'
    | 'updated'
    | 'deleted'
    | 'conflict'
    | 'denied'
    | 'incomplete'
    | 'holed'
    | 'kept'
  /** In a conflict, how the sink's target stands to the one that it did not take. */
  conflict: 'ahead' | 'diverged' | 'unordered' | 'unknown' | undefined
  /** Why the sink's host denied the move, if it said. */
  reason: string | undefined
}

/** A name that could not move does not fail the session, so check `ok`. */
export interface Report {
  ok: boolean
  changes: Change[]
  /** The names that the source offered. */
  advertised: Map<string, CID>
  /** The blocks that were needed and could not be had. */
  missing: CID[]
  progress: Progress
}

export interface Imported {
  ok: boolean
  changes: Change[]
  roots: CID[]
  progress: Progress
}

/** One version of a tree, linked to the versions that it was made from. */
export interface Revision {
  cid: CID
  root: CID
  prev: CID | undefined
  merged: CID[]
  message: string | undefined
  time: number | undefined
}

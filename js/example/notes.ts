// Notes as a DAG: a block for each text, an index of them as the root, and a revision for each edit.

import * as cbor from '@ipld/dag-cbor'
import { type CommitOptions, DagsyncError, type IndexedDBStore, bind, commit, log, mergeBases } from 'dagsync'
import { encode } from 'multiformats/block'
import type { CID } from 'multiformats/cid'
import { sha256 } from 'multiformats/hashes/sha2'

export const NAME = 'notes/main'

/** The text of each note, by an id that sorts by age. */
export type Notes = Record<string, string | undefined>

export async function read(store: IndexedDBStore, revision: CID | undefined): Promise<Notes> {
  const [latest] = revision ? await log(store, revision, { max: 1 }) : []
  const load = async <T>(cid: CID) => cbor.decode<T>((await store.block(cid)) ?? new Uint8Array())
  const index = latest ? await load<Record<string, CID>>(latest.root) : {}
  const note = async ([id, cid]: [string, CID]) => [id, await load<string>(cid)] as const
  return Object.fromEntries(await Promise.all(Object.entries(index).map(note)))
}

/** Changes a note that the user last saw as `was`. Without `text`, it is deleted. */
export function edit(
  store: IndexedDBStore,
  id: string,
  was: string | undefined,
  text: string | undefined,
): Promise<void> {
  return update(store, async (base) => {
    const notes = await read(store, base)
    const message = was === undefined ? 'Added a note' : text === undefined ? 'Deleted a note' : 'Edited a note'
    await write(store, { ...notes, [id]: join([was], text, notes[id]) }, { base, message })
  })
}

/** Takes in a revision that a pull has stored. */
export function merge(store: IndexedDBStore, theirs: CID): Promise<void> {
  return update(store, async (ours) => {
    const bases = ours ? await mergeBases(store, ours, theirs) : []
    if (bases[0]?.equals(theirs)) return
    if (!ours || bases[0]?.equals(ours)) {
      await bind(store, NAME, theirs)
      return
    }

    const [mine, yours] = [await read(store, ours), await read(store, theirs)]
    const olds = await Promise.all(bases.map((base) => read(store, base)))
    const note = (id: string) =>
      [
        id,
        join(
          olds.map((old) => old[id]),
          mine[id],
          yours[id],
        ),
      ] as const
    const notes = Object.fromEntries(Object.keys({ ...mine, ...yours }).map(note))
    await write(store, notes, { base: theirs, merged: ours, message: 'Merged' })
  })
}

/** Takes the text from the side that changed it. If both did, it keeps both. */
function join(olds: (string | undefined)[], ours: string | undefined, theirs: string | undefined): string | undefined {
  const changed = [ours, theirs].filter((text) => olds.length === 0 || olds.some((old) => old !== text))
  const texts = new Set((changed.length > 0 ? changed : [ours]).filter((text) => text !== undefined))
  return texts.size > 0 ? [...texts].sort().join('\n') : undefined
}

async function write(store: IndexedDBStore, notes: Notes, options: CommitOptions): Promise<void> {
  const block = (value: unknown) => encode({ value, codec: cbor, hasher: sha256 })
  const entries = Object.entries(notes).filter(([, text]) => text !== undefined)
  const texts = await Promise.all(entries.map(([, text]) => block(text)))
  const index = await block(Object.fromEntries(entries.map(([id], place) => [id, texts[place]?.cid])))
  await commit(store, NAME, index.cid, { ...options, blocks: [...texts, index], time: Math.floor(Date.now() / 1000) })
}

/** Runs `step` on the latest revision, and again if another tab or a pull has moved the name meanwhile. */
async function update(store: IndexedDBStore, step: (latest: CID | undefined) => Promise<void>): Promise<void> {
  for (;;) {
    const latest = await store.target(NAME)
    try {
      await step(latest)
      return
    } catch (error) {
      const hasMoved = String(latest) !== String(await store.target(NAME))
      if (!(error instanceof DagsyncError && error.code === 'CONFLICT' && hasMoved)) throw error
    }
  }
}

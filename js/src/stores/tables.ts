// The whole store contract, over any tables that have transactions.

import { CID } from 'multiformats/cid'

import { BaseStore, compare } from './base.js'
import type { Binding, Block, HashName, Mark, Receipt, Store, Swap, Swapped } from './store.js'

/** The key and the value of each table. */
export interface Schema {
  /** By multihash. The stamp is the clock of the `put` that first stored it. */
  blocks: [Uint8Array, { bytes: Uint8Array; stamp: number }]
  names: [string, NameRow]
  /** By the bytes of a CID. */
  marks: [Uint8Array, Mark]
  /** The keys that one `put` or `receipt` brought, by its stamp, while they wait for a name. */
  arrivals: [number, Uint8Array[]]
  state: ['state', State]
}

interface NameRow {
  name: string
  target: Uint8Array
  holes: Uint8Array | undefined
  /** The number of discards when it was bound. */
  era: number
}

interface State {
  hash: HashName
  clock: number
  /** The number of discards. */
  era: number
  /** Blocks that were discarded. Once they are back they may lie under any root, whatever their stamp. */
  lost: Uint8Array[]
  waiting: { kind: 'orphans' | 'receipt'; names: string[]; stamps: number[] }[]
}

export type Table = keyof Schema
export type Key<T extends Table> = Schema[T][0]
export type Value<T extends Table> = Schema[T][1]

/** Work in a transaction may wait for nothing but these. */
export interface Transaction {
  has<T extends Table>(table: T, key: Key<T>): Promise<boolean>
  get<T extends Table>(table: T, key: Key<T>): Promise<Value<T> | undefined>
  /** Returns false, and changes nothing, if the key is taken. */
  add<T extends Table>(table: T, key: Key<T>, value: Value<T>): Promise<boolean>
  put<T extends Table>(table: T, key: Key<T>, value: Value<T>): void
  delete<T extends Table>(table: T, key: Key<T>): void
  clear(table: Table): void
  /** Each of these goes a page at a time. */
  blockKeys(): AsyncIterable<Uint8Array[]>
  nameRows(): AsyncIterable<NameRow[]>
}

/** Runs `work` as if alone. What it writes is durable once the result is there. */
export type Transact = <R>(mode: 'readonly' | 'readwrite', work: (tx: Transaction) => Promise<R>) => Promise<R>

export class TableStore extends BaseStore implements Store {
  readonly #transact: Transact

  protected constructor(
    transact: Transact,
    readonly hash: HashName,
  ) {
    super()
    this.#transact = transact
  }

  has(keys: Uint8Array[]): Promise<boolean[]> {
    return this.#transact('readonly', (tx) => Promise.all(keys.map((key) => tx.has('blocks', key))))
  }

  async get(keys: Uint8Array[]): Promise<(Uint8Array | undefined)[]> {
    const rows = await this.#transact('readonly', (tx) => Promise.all(keys.map((key) => tx.get('blocks', key))))
    return rows.map((row) => row?.bytes)
  }

  put(blocks: Block[], intent: string[] = []): Promise<void> {
    return this.#change(async (tx, state) => {
      const stamp = (state.clock += 1)
      const add = async ({ cid, bytes }: Block) => {
        const key = cid.multihash.bytes
        return (await tx.add('blocks', key, { bytes: alone(bytes), stamp })) ? [key] : []
      }
      arrive(tx, state, 'orphans', intent, (await Promise.all(blocks.map(add))).flat())
    })
  }

  names(): Promise<Binding[]> {
    return this.#transact('readonly', async (tx) => {
      const names = []
      for await (const rows of tx.nameRows()) names.push(...rows.map(binding))
      return names
    })
  }

  async target(name: string): Promise<CID | undefined> {
    const row = await this.#transact('readonly', (tx) => tx.get('names', name))
    return row && binding(row).target
  }

  bind(swaps: Swap[]): Promise<Swapped[]> {
    return this.#change(async (tx, state) => {
      const [results, moved] = [[] as Swapped[], new Set<string>()]
      for (const swap of swaps) {
        const row = await tx.get('names', swap.name)
        const result = compare(swap, row && binding(row))
        results.push(result)
        if (!result.done) continue
        moved.add(swap.name)
        await move(tx, state, swap)
      }
      state.waiting = state.waiting.filter(({ names, stamps }) => {
        const isOver = names.length === 0 ? moved.size > 0 : names.some((name) => moved.has(name))
        if (isOver) for (const stamp of stamps) tx.delete('arrivals', stamp)
        return !isOver
      })
      return results
    })
  }

  async orphans(): Promise<Uint8Array[]> {
    return (await this.#waiting('orphans')).flatMap(({ keys }) => keys)
  }

  receipt(names: string[], keys: Uint8Array[]): Promise<void> {
    return this.#change((tx, state) => {
      state.clock += 1
      arrive(tx, state, 'receipt', names, keys)
    })
  }

  async receipts(): Promise<Receipt[]> {
    const receipts = []
    for (const { names, keys } of await this.#waiting('receipt')) {
      const stored = await this.has(keys)
      receipts.push({ names, keys: keys.filter((_, place) => stored[place]) })
    }
    return receipts
  }

  keys(): Promise<Uint8Array[]> {
    return this.#transact('readonly', async (tx) => {
      const keys = []
      for await (const page of tx.blockKeys()) keys.push(...page)
      return keys
    })
  }

  discard(keys: Uint8Array[]): Promise<void> {
    return this.#change((tx, state) => {
      for (const key of keys) tx.delete('blocks', key)
      tx.clear('marks')
      state.era += 1
      state.lost = state.lost.concat(keys.map(alone))
    })
  }

  suspects(): Promise<string[]> {
    return this.#transact('readonly', async (tx) => {
      const [{ era }, suspects] = [await this.#state(tx), [] as string[]]
      if (era === 0) return suspects
      for await (const rows of tx.nameRows()) for (const row of rows) if (row.era < era) suspects.push(row.name)
      return suspects
    })
  }

  marks(roots: CID[]): Promise<(Mark | undefined)[]> {
    return this.#transact('readonly', (tx) => Promise.all(roots.map((root) => tx.get('marks', root.bytes))))
  }

  stamps(keys: Uint8Array[]): Promise<(number | undefined)[]> {
    return this.#transact('readonly', async (tx) => {
      const lost = new Set((await this.#state(tx)).lost.map(asText))
      const stamp = async (key: Uint8Array) =>
        lost.size > 0 && lost.has(asText(key)) ? undefined : (await tx.get('blocks', key))?.stamp
      return Promise.all(keys.map(stamp))
    })
  }

  /** Runs `work` on the state, and writes that back. */
  #change<R>(work: (tx: Transaction, state: State) => R | Promise<R>): Promise<R> {
    return this.#transact('readwrite', async (tx) => {
      const state = await this.#state(tx)
      const result = await work(tx, state)
      tx.put('state', 'state', state)
      return result
    })
  }

  async #state(tx: Transaction): Promise<State> {
    const { hash } = this
    const state = (await tx.get('state', 'state')) ?? { hash, clock: 0, era: 0, lost: [], waiting: [] }
    if (state.hash !== hash) throw new Error(`the store uses ${state.hash}, not ${hash}`)
    return state
  }

  #waiting(wanted: 'orphans' | 'receipt'): Promise<Receipt[]> {
    return this.#transact('readonly', async (tx) => {
      const found = []
      for (const { names, stamps } of (await this.#state(tx)).waiting.filter(({ kind }) => kind === wanted)) {
        for (const stamp of stamps) found.push({ names, keys: (await tx.get('arrivals', stamp)) ?? [] })
      }
      return found
    })
  }
}

/** Files `keys` under the present clock, to wait until one of `names` is bound. */
function arrive(tx: Transaction, state: State, kind: 'orphans' | 'receipt', names: string[], keys: Uint8Array[]): void {
  if (keys.length === 0) return
  tx.put('arrivals', state.clock, keys.map(alone))
  const isSame = (other: string[]) => other.length === names.length && other.every((name, i) => name === names[i])
  const group = state.waiting.find((it) => it.kind === kind && isSame(it.names))
  if (group) group.stamps.push(state.clock)
  else state.waiting.push({ kind, names, stamps: [state.clock] })
}

async function move(tx: Transaction, { clock, era }: State, { name, new: target, holes, mark }: Swap): Promise<void> {
  if (target) tx.put('names', name, { name, target: alone(target.bytes), holes, era })
  else tx.delete('names', name)
  if (!mark) return
  const marked = (await tx.get('marks', mark.bytes)) ?? { clock, names: [] }
  if (!marked.names.includes(name)) tx.put('marks', mark.bytes, { ...marked, names: [...marked.names, name] })
}

function binding({ name, target, holes }: NameRow): Binding {
  return { name, target: CID.decode(target), holes }
}

/** To keep a view is to keep the whole buffer behind it. */
function alone(bytes: Uint8Array): Uint8Array {
  return bytes.byteLength === bytes.buffer.byteLength ? bytes : new Uint8Array(bytes)
}

/** A short run of bytes, as a key for a `Map` or a `Set`. */
export function asText(bytes: Uint8Array): string {
  return String.fromCharCode.apply(null, bytes as unknown as number[])
}

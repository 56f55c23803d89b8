// A store in memory.

import { inOrder } from '../queue.js'
import { pause } from '../turn.js'
import type { HashName } from './store.js'
import { type Key, type Table, TableStore, type Transaction, type Value, asText } from './tables.js'

/** A store that lasts as long as it is referred to. */
export class MemoryStore extends TableStore {
  constructor({ hash = 'sha2-256' }: { hash?: HashName } = {}) {
    const [maps, queue] = [new Maps(), inOrder()]
    super((_, work) => queue(() => pause().then(() => work(maps))), hash)
  }
}

const PAGE = 1000

class Maps implements Transaction {
  readonly #tables: { [T in Table]: Map<string | number, Value<T>> } = {
    blocks: new Map(),
    names: new Map(),
    marks: new Map(),
    arrivals: new Map(),
    state: new Map(),
  }

  has<T extends Table>(table: T, key: Key<T>): Promise<boolean> {
    return Promise.resolve(this.#tables[table].has(plain(key)))
  }

  async get<T extends Table>(table: T, key: Key<T>): Promise<Value<T> | undefined> {
    // One transaction may move any number of names.
    if (table === 'names') await pause()
    return this.#tables[table].get(plain(key))
  }

  add<T extends Table>(table: T, key: Key<T>, value: Value<T>): Promise<boolean> {
    const [map, text] = [this.#tables[table], plain(key)]
    const isNew = !map.has(text)
    if (isNew) map.set(text, value)
    return Promise.resolve(isNew)
  }

  put<T extends Table>(table: T, key: Key<T>, value: Value<T>): void {
    this.#tables[table].set(plain(key), value)
  }

  delete<T extends Table>(table: T, key: Key<T>): void {
    this.#tables[table].delete(plain(key))
  }

  clear(table: Table): void {
    this.#tables[table].clear()
  }

  async *blockKeys(): AsyncIterable<Uint8Array[]> {
    for await (const page of pages([...this.#tables.blocks.keys()])) {
      yield page.map((text) => Uint8Array.from(String(text), (char) => char.charCodeAt(0)))
    }
  }

  nameRows(): AsyncIterable<Value<'names'>[]> {
    return pages([...this.#tables.names.values()])
  }
}

function plain(key: Key<Table>): string | number {
  return typeof key === 'object' ? asText(key) : key
}

async function* pages<T>(items: T[]): AsyncIterable<T[]> {
  for (let start = 0; start < items.length; start += PAGE) {
    await pause()
    yield items.slice(start, start + PAGE)
  }
}

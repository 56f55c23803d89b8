// A store in a browser's IndexedDB.

import type { HashName } from './store.js'
import { type Key, type Table, TableStore, type Transact, type Transaction, type Value } from './tables.js'

const TABLES: Table[] = ['blocks', 'names', 'marks', 'arrivals', 'state']
const PAGE = 1000

/** A store that outlasts the page. Any number of tabs and workers may have it open. */
export class IndexedDBStore extends TableStore {
  readonly #database: IDBDatabase

  private constructor(database: IDBDatabase, hash: HashName) {
    super(transact(database), hash)
    this.#database = database
  }

  /** Opens the database `name`, or creates it. A store keeps the hash function that it began with. */
  static async open(name: string, { hash }: { hash?: HashName } = {}): Promise<IndexedDBStore> {
    if (typeof name !== 'string') throw new TypeError('expected the name of a database')
    if (typeof indexedDB === 'undefined') throw new Error('there is no IndexedDB here: it needs a browser')
    const opening = indexedDB.open(name, 1)
    opening.onupgradeneeded = () => {
      for (const table of TABLES) opening.result.createObjectStore(table)
    }
    const database = await result(opening)
    // Otherwise another tab would wait for ever to delete it.
    database.onversionchange = () => {
      database.close()
    }
    try {
      if (!TABLES.every((table) => database.objectStoreNames.contains(table))) {
        throw new Error(`the database "${name}" is not a dagsync store`)
      }
      const used = (await transact(database)('readonly', (tx) => tx.get('state', 'state')))?.hash
      if (used && hash && used !== hash) throw new Error(`the store "${name}" uses ${used}, not ${hash}`)
      return new IndexedDBStore(database, used ?? hash ?? 'sha2-256')
    } catch (error) {
      database.close()
      throw error
    }
  }

  /** Closes the database, once its running transactions are over. */
  close(): void {
    this.#database.close()
  }
}

/** The browser runs overlapping transactions one after another, across all tabs. */
function transact(database: IDBDatabase): Transact {
  return async (mode, work) => {
    // A strict commit promises nothing for relaxed ones before it, so blocks are strict as well as names.
    const transaction = database.transaction(TABLES, mode, { durability: 'strict' })
    const committed = new Promise((resolve) => {
      transaction.oncomplete = () => {
        resolve(true)
      }
      transaction.onabort = () => {
        resolve(false)
      }
    })
    try {
      const value = await work(new Stores(transaction))
      if (mode === 'readonly' || (await committed)) return value
      throw new Error('the transaction was aborted')
    } catch (error) {
      try {
        transaction.abort()
      } catch {
        // It is over already, and its own error is the cause.
      }
      throw transaction.error ?? error
    }
  }
}

class Stores implements Transaction {
  constructor(private readonly transaction: IDBTransaction) {}

  async has<T extends Table>(table: T, key: Key<T>): Promise<boolean> {
    return (await result(this.#open(table).getKey(key as IDBValidKey))) !== undefined
  }

  get<T extends Table>(table: T, key: Key<T>): Promise<Value<T> | undefined> {
    return result(this.#open(table).get(key as IDBValidKey) as IDBRequest<Value<T> | undefined>)
  }

  add<T extends Table>(table: T, key: Key<T>, value: Value<T>): Promise<boolean> {
    const request = this.#open(table).add(value, key as IDBValidKey)
    return new Promise((resolve, reject) => {
      request.onsuccess = () => {
        resolve(true)
      }
      request.onerror = (event) => {
        if (request.error?.name === 'ConstraintError') {
          // Unhandled, it would abort the transaction.
          event.preventDefault()
          resolve(false)
        } else reject(failure(request))
      }
    })
  }

  put<T extends Table>(table: T, key: Key<T>, value: Value<T>): void {
    this.#open(table).put(value, key as IDBValidKey)
  }

  delete<T extends Table>(table: T, key: Key<T>): void {
    this.#open(table).delete(key as IDBValidKey)
  }

  clear(table: Table): void {
    this.#open(table).clear()
  }

  async *blockKeys(): AsyncIterable<Uint8Array[]> {
    const read = (range?: IDBKeyRange) => this.#open('blocks').getAllKeys(range, PAGE)
    for await (const keys of pages(read, (key) => key)) yield keys.map((key) => new Uint8Array(key as ArrayBuffer))
  }

  nameRows(): AsyncIterable<Value<'names'>[]> {
    const read = (range?: IDBKeyRange) => this.#open('names').getAll(range, PAGE) as IDBRequest<Value<'names'>[]>
    return pages(read, (row) => row.name)
  }

  #open(table: Table): IDBObjectStore {
    return this.transaction.objectStore(table)
  }
}

async function* pages<T>(
  read: (range?: IDBKeyRange) => IDBRequest<T[]>,
  keyOf: (item: T) => IDBValidKey,
): AsyncIterable<T[]> {
  for (let range: IDBKeyRange | undefined; ;) {
    const page = await result(read(range))
    yield page
    const last = page[PAGE - 1]
    if (last === undefined) return
    range = IDBKeyRange.lowerBound(keyOf(last), true)
  }
}

function result<T>(request: IDBRequest<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => {
      resolve(request.result)
    }
    request.onerror = () => {
      reject(failure(request))
    }
  })
}

function failure(request: IDBRequest): Error {
  return request.error ?? new Error('an IndexedDB request failed')
}

// Fetch and push for Merkle DAGs.

export { type Code, DagsyncError } from './error.js'
export { type CarSource, bind, commit, exportCar, importCar, log, mergeBases, remove } from './jobs.js'
export type { Streams } from './link.js'
export type { Remote } from './remote.js'
export { pull, push, serve } from './sessions.js'
export { IndexedDBStore } from './stores/indexeddb.js'
export { MemoryStore } from './stores/memory.js'
export type { Binding, Block, HashName, Mark, Receipt, Store, Swap, Swapped } from './stores/store.js'
export type * from './types.js'
export { watch } from './watch.js'

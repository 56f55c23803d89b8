// The page: it shows the notes, saves each edit locally, and syncs whenever the hub can be reached.

import { DagsyncError, IndexedDBStore, log, push, watch } from 'dagsync'

import { NAME, edit, merge, read } from './notes.js'

const hub = new URLSearchParams(location.search).get('hub') ?? 'ws://127.0.0.1:4000'
const store = await IndexedDBStore.open('notes')
const tabs = new BroadcastChannel('notes')

const find = (selector: string, within: ParentNode = document) => within.querySelector(selector) as HTMLElement
const offline = find('#offline') as HTMLInputElement
const form = find('#add') as HTMLFormElement
/** Each note on the page, with the text that it was last given or saved with. */
const cards = new Map<string, { card: HTMLElement; field: HTMLTextAreaElement; saved: string }>()
let online = new AbortController()
let queue = Promise.resolve()
let sending = Promise.resolve()

/** Edits and redraws happen in order. */
function later(step: () => Promise<void>): void {
  queue = queue.then(step).catch(fail)
}

function say(status: string): void {
  Object.assign(find('#status'), { textContent: status, className: status === 'Synced' ? 'synced' : '' })
}

function fail(error: unknown): void {
  const isCut = error instanceof DagsyncError && error.retryable
  say(isCut ? `Cannot reach ${hub}` : String(error))
}

async function follow({ signal }: AbortController): Promise<void> {
  for await (const report of watch(hub, store, { select: 'notes/*', signal, onRetry: fail })) {
    const [theirs, ours] = [report.advertised.get(NAME), await store.target(NAME)]
    if (theirs) await merge(store, theirs)
    later(draw)
    if (String(theirs) === String(ours)) say('Synced')
    else send()
  }
}

/** If the hub has moved on, it refuses. The watch then brings its revision, to be merged and sent. */
function send(): void {
  const { signal } = online
  sending = sending.then(async () => {
    try {
      const [change] = (await push(hub, store, { select: NAME, signal })).changes
      say(change?.ok ? 'Synced' : change?.conflict ? 'Merging' : 'The hub refused the edit')
    } catch (error) {
      if (signal.aborted) return
      fail(error)
      if (error instanceof DagsyncError && error.retryable) setTimeout(send, 5000)
    }
  })
}

function connect(): void {
  online.abort()
  sessionStorage.offline = offline.checked ? 'yes' : ''
  say(offline.checked ? 'Offline: edits are kept in this browser' : 'Connecting')
  if (offline.checked) return
  const current = (online = new AbortController())
  follow(current).catch((error: unknown) => {
    if (!current.signal.aborted) fail(error)
  })
}

async function save(id: string, was: string | undefined, text: string | undefined): Promise<void> {
  await edit(store, id, was, text)
  tabs.postMessage(null)
  send()
}

function addCard(id: string) {
  const card = find('li', (find('#note') as HTMLTemplateElement).content).cloneNode(true) as HTMLElement
  const shown = { card, field: find('textarea', card) as HTMLTextAreaElement, saved: '' }
  shown.field.oninput = () => {
    later(async () => {
      const text = shown.field.value
      if (text === shown.saved) return
      await save(id, shown.saved, text)
      shown.saved = text
      await draw()
    })
  }
  find('button', card).onclick = () => {
    later(() => save(id, shown.saved, undefined).then(draw))
  }
  const next = [...cards.keys()].sort().find((other) => other > id)
  find('#notes').insertBefore(card, cards.get(next ?? '')?.card ?? null)
  cards.set(id, shown)
  return shown
}

async function draw(): Promise<void> {
  const tip = await store.target(NAME)
  const [notes, history] = [await read(store, tip), tip ? await log(store, tip, { max: 10 }) : []]
  for (const id of Object.keys({ ...Object.fromEntries(cards), ...notes })) {
    const [shown, text] = [cards.get(id) ?? addCard(id), notes[id]]
    // What is being typed is merged when it is saved.
    if (shown.field.value !== shown.saved || text === shown.saved) continue
    if (text !== undefined) shown.field.value = shown.saved = text
    else if (cards.delete(id)) shown.card.remove()
  }
  const rows = history.map(({ cid, message = '' }) => {
    const row = document.createElement('li')
    row.append(message, Object.assign(document.createElement('code'), { textContent: cid.toString().slice(-8) }))
    return row
  })
  find('#history').replaceChildren(...rows)
}

form.onsubmit = (event) => {
  event.preventDefault()
  const [id, text] = [`${Date.now().toString(36)}-${crypto.randomUUID()}`, new FormData(form).get('text') as string]
  form.reset()
  later(() => save(id, undefined, text).then(draw))
}
tabs.onmessage = () => {
  later(draw)
}
offline.checked = Boolean(sessionStorage.offline)
offline.onchange = connect
later(draw)
connect()

// The one loop that runs a machine over a link. The machine calls its store by itself.

import { loadModule } from '#platform'

import { DagsyncError, type Failure } from './error.js'
import type { Link } from './link.js'
import type { Dialer } from './remote.js'
import { pause } from './turn.js'
import type { Options, Progress, Report, SessionOptions } from './types.js'
import init, { type Machine } from './wasm/core.js'

interface Settings extends Options {
  /** Opens the stream, if the machine has one. */
  dial?: () => Link
  /** Whether the caller has opened it, so that it must be closed even if no machine starts. */
  isOpen?: boolean
  /** In milliseconds, or 0 for none. */
  timeout?: number
  /** Takes each report of a watch. The machine waits until it resolves. */
  onReport?: (report: Report) => Promise<void>
}

/** Those of a session. */
export function settings(remote: Dialer, options: SessionOptions): Settings {
  const { timeout = 30_000 } = options
  if (typeof timeout !== 'number' || !(timeout >= 0)) throw new TypeError('timeout: expected milliseconds')
  return { ...options, timeout, dial: () => remote.dial(), isOpen: !remote.redials }
}

const TICK_MS = 1000
/** How long an aborted machine gets to store what it has verified, and to tell the peer. */
const GRACE_MS = 500
/** The most input for one step of the machine. */
const FEED = 256 << 10

let loading: Promise<unknown> | undefined

/** Runs the machine that `start` makes to its end, and frees it and its link whatever happens. */
export async function run<T>(start: () => Machine | Promise<Machine>, settings: Settings): Promise<T> {
  let link = settings.isOpen ? settings.dial?.() : undefined
  let machine: Machine | undefined
  try {
    settings.signal?.throwIfAborted()
    await (loading ??= init({ module_or_path: loadModule() }).catch((error: unknown) => {
      loading = undefined
      throw error
    }))
    machine = await start()
    settings.signal?.throwIfAborted()
    link ??= settings.dial?.()
    return (await new Driver(machine, link, settings).run()) as T
  } finally {
    await link?.close()
    machine?.free()
  }
}

/** Callbacks only leave notes and wake the loop, so nothing touches the machine after its end. */
class Driver {
  /** Whether something has happened since the last step began. */
  #stirred = false
  #wake: (() => void) | undefined
  readonly #events: Parameters<Machine['tell']>[0][] = []
  #input: Uint8Array = new Uint8Array()
  #reading = false
  #writing = false
  #unwritable = false
  #reporting = false
  /** What the stream failed with. */
  #fault: unknown
  /** Set once the caller has aborted, or a callback of its own has thrown. */
  #stop: { reason: unknown; timer: ReturnType<typeof setTimeout>; isLate: boolean } | undefined
  /** Whether only the peer can move things on, and for how many ticks it has not. */
  #waitsForPeer = false
  #silence = 0
  #lastWrite = performance.now()
  #reported = ''

  constructor(
    private readonly machine: Machine,
    private readonly link: Link | undefined,
    private readonly settings: Settings,
  ) {}

  async run(): Promise<unknown> {
    const { signal } = this.settings
    const abort = () => {
      this.#abort(signal?.reason)
    }
    signal?.addEventListener('abort', abort)
    // A job has no peer to time, and one that nobody reads must not keep a process alive.
    const ticker = this.settings.timeout === undefined ? undefined : setInterval(this.#tick, TICK_MS)
    try {
      for (;;) {
        await pause()
        this.#stirred = false
        const outcome = this.#step()
        if (this.#stop && (this.#stop.isLate || outcome?.failure)) throw this.#stop.reason
        if (outcome?.failure) {
          const { failure } = outcome
          throw new DagsyncError(failure.code === 'CUT' ? { ...failure, cause: this.#fault } : failure)
        }
        if (outcome) return outcome.value
        await this.#stirring()
      }
    } finally {
      clearInterval(ticker)
      clearTimeout(this.#stop?.timer)
      signal?.removeEventListener('abort', abort)
    }
  }

  /** Does all that needs no waiting. Returns the outcome, once nothing is left to deliver. */
  #step(): { value?: unknown; failure?: Failure } | undefined {
    const { machine } = this
    for (const event of this.#events.splice(0)) machine.tell(event)
    if (this.#reporting && !this.#stop) {
      this.#waitsForPeer = false
      this.#write()
      return undefined
    }
    for (const answered of machine.serve()) void answered.then(this.#stir)
    if (this.#write()) this.#stir()
    const demand = machine.demand()
    if (demand !== 'full') this.#read()
    this.#waitsForPeer = this.#writing || demand === 'need' || demand === 'drain'
    this.#notify()
    if (!this.#stirred && !this.#writing) this.#report()
    if (this.#stirred || this.#writing || this.#reporting || demand === 'drain') return undefined
    return machine.outcome() as { value?: unknown; failure?: Failure } | undefined
  }

  /** Starts a write if it can. Returns whether that has made room in the machine's output. */
  #write(): boolean {
    if (this.#writing || this.#unwritable || !this.link) return false
    const output = this.machine.take()
    const isDue = performance.now() - this.#lastWrite > TICK_MS * 0.9
    const bytes = output ?? (isDue ? this.machine.keepalive() : undefined)
    if (!bytes) return false
    this.#writing = true
    this.#lastWrite = performance.now()
    this.link
      .write(bytes)
      .then(
        () => {
          if (output) this.#silence = 0
        },
        (error: unknown) => {
          this.#fail(error, 'unwritable')
        },
      )
      .finally(() => {
        this.#writing = false
        this.#stir()
      })
    return output !== undefined
  }

  #read(): void {
    if (this.#input.length > 0) {
      this.machine.feed(this.#input.subarray(0, FEED))
      this.#input = this.#input.subarray(FEED)
      this.#stir()
    } else if (!this.#reading && this.link) {
      this.#reading = true
      this.link.read().then(
        (bytes) => {
          if (bytes) [this.#input, this.#reading, this.#silence] = [bytes, false, 0]
          else this.#events.push('eof')
          this.#stir()
        },
        (error: unknown) => {
          this.#fail(error, 'unreadable')
        },
      )
    }
  }

  /** Passes on a watch's next report, now that its pull has said its last word. */
  #report(): void {
    const { onReport } = this.settings
    const report = onReport && (this.machine.report() as Report | undefined)
    if (!report) return
    this.#reporting = true
    const resume = () => {
      this.#reporting = false
      this.#stir()
    }
    onReport(report).then(resume, resume)
  }

  #notify(): void {
    const { onProgress } = this.settings
    if (!onProgress || this.#stop) return
    const progress = this.machine.progress() as Progress
    const summary = Object.values(progress).join()
    if (summary === this.#reported) return
    this.#reported = summary
    try {
      onProgress(progress)
    } catch (error) {
      this.#abort(error)
    }
  }

  /** Silence is counted in ticks, so a page that was frozen does not blame its peer. */
  readonly #tick = (): void => {
    const { timeout = 0 } = this.settings
    this.#silence = this.#waitsForPeer ? this.#silence + 1 : 0
    if (timeout > 0 && this.#silence * TICK_MS > timeout) {
      const silence = new Error(`the peer was silent for ${String(timeout / 1000)} s`)
      this.#fail(silence, 'unreadable')
      this.#fail(silence, 'unwritable')
      this.#writing = false
    }
    this.#stir()
  }

  #fail(error: unknown, event: 'unreadable' | 'unwritable'): void {
    this.#fault ??= error
    this.#unwritable ||= event === 'unwritable'
    this.#events.push(event)
    this.#stir()
  }

  #abort(reason: unknown): void {
    if (this.#stop) return
    const timer = setTimeout(() => {
      this.#stop = { reason, timer, isLate: true }
      this.#stir()
    }, GRACE_MS)
    this.#stop = { reason, timer, isLate: false }
    this.#events.push('abort')
    this.#stir()
  }

  readonly #stir = (): void => {
    this.#stirred = true
    this.#wake?.()
  }

  async #stirring(): Promise<void> {
    if (!this.#stirred) await new Promise<void>((resolve) => (this.#wake = resolve))
  }
}

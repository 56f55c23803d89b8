// Why a session or job failed.

/**
 * One of the protocol's codes. Or `CUT`, for a stream that failed or ended early, or `CONFLICT`,
 * for a name that a local job could not move.
 */
export type Code =
  | 'UNSUPPORTED'
  | 'CORRUPT'
  | 'PROTOCOL'
  | 'NOT_FOUND'
  | 'INCOMPLETE'
  | 'DENIED'
  | 'LIMIT'
  | 'INTERNAL'
  | 'UNKNOWN'
  | 'CUT'
  | 'CONFLICT'

export interface Failure {
  code: Code
  message: string
  remote?: boolean
  cause?: unknown
}

/** A failed session or job. Its `cause` is what the store or the stream threw, if one did. */
export class DagsyncError extends Error {
  override readonly name = 'DagsyncError'
  readonly code: Code
  /** Whether it was the peer that reported the code. */
  readonly remote: boolean

  constructor({ code, message, remote = false, cause }: Failure) {
    const reason = cause instanceof Error ? cause.message || cause.name : cause
    super(typeof reason === 'string' ? `${message}: ${reason}` : message, cause === undefined ? {} : { cause })
    this.code = code
    this.remote = remote
  }

  /** Whether the same call may succeed if it is made again. A transfer then resumes. */
  get retryable(): boolean {
    return this.code === 'CUT'
  }
}

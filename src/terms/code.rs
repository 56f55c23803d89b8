//! The codes that tell a peer why a session failed.

super::words! {
    /// The `code` in `error`.
    #[non_exhaustive]
    Code {
        /// A version, hash function, codec or capability is lacking.
        Unsupported = "UNSUPPORTED",
        /// Bytes do not parse or do not match their hash.
        Corrupt = "CORRUPT",
        /// A message is out of turn, or contradicts an earlier one.
        Protocol = "PROTOCOL",
        /// The source cannot or will not serve a ref or path.
        NotFound = "NOT_FOUND",
        /// A repair pack did not deliver all that was asked for.
        Incomplete = "INCOMPLETE",
        /// Policy refuses the operation.
        Denied = "DENIED",
        /// A size, count or number of rounds is too large.
        Limit = "LIMIT",
        /// The sender failed by itself.
        Internal = "INTERNAL",
        /// Stands for any code that this version does not know. It is never sent.
        Unknown = "UNKNOWN",
    }
}

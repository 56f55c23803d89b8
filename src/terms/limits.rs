//! Bounds on input and memory.

/// Bounds on what a peer or file may send, and on what a machine buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The bytes in a message, chunk or section. The default, 1 GiB, is also the most.
    pub frame: usize,
    /// The bytes in the peer's first message. The default is 4 KiB.
    pub hello: usize,
    /// The entries in any one list or map of a message, and a third of those in all its lists.
    /// The default is 2²⁴.
    pub items: usize,
    /// The paths in one `want`. The default is 4,096.
    pub paths: usize,
    /// The bytes of packs that one session receives. The default is no limit.
    pub transfer: u64,
    /// The distinct blocks that those packs hold or link to, each of which costs the session some
    /// 60 bytes. The default is 2²⁵.
    pub blocks: usize,
    /// The bytes of blocks on their way to or from the store. The default is 16 MiB.
    ///
    /// A store that takes `t` seconds to answer moves about half a window every `t` seconds.
    pub window: usize,
    /// The bytes that a driver reads, and a sink hashes, at once. The default is 512 KiB.
    pub read: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            frame: 1 << 30,
            hello: 4 << 10,
            items: 1 << 24,
            paths: 4096,
            transfer: u64::MAX,
            blocks: 1 << 25,
            window: 16 << 20,
            read: 512 << 10,
        }
    }
}

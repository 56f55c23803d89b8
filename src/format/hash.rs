//! Hash functions.

use core::fmt;

use cid::Cid;
use sha2::{Digest, Sha256, Sha512};

/// The key of a block: a hash function's code and a digest.
pub type Multihash = multihash::Multihash<64>;

/// A hash function. Each store has exactly one.
#[derive(Clone, Copy)]
pub struct HashFn {
    name: &'static str,
    code: u64,
    len: usize,
    run: fn(&[u8], &mut [u8]),
}

impl HashFn {
    /// SHA-256, the default.
    pub const SHA2_256: Self =
        Self::new::<32>("sha2-256", 0x12, |data, out| out.copy_from_slice(&Sha256::digest(data)));

    /// SHA-512.
    pub const SHA2_512: Self =
        Self::new::<64>("sha2-512", 0x13, |data, out| out.copy_from_slice(&Sha512::digest(data)));

    /// BLAKE3, with 32 bytes of output.
    #[cfg(feature = "blake3")]
    pub const BLAKE3: Self = Self::new::<32>("blake3", 0x1e, |data, out| {
        out.copy_from_slice(blake3::hash(data).as_bytes());
    });

    /// BLAKE2b with 32 bytes of output, as Filecoin uses it.
    #[cfg(feature = "blake2b")]
    pub const BLAKE2B_256: Self = Self::new::<32>("blake2b-256", 0xb220, |data, out| {
        out.copy_from_slice(blake2b_simd::Params::new().hash_length(32).hash(data).as_bytes());
    });

    /// Describes a function with the given multihash name and code, and digests of `LEN` bytes.
    ///
    /// `run` hashes its first argument into its second. `LEN` must be 20 to 64, which the
    /// compiler checks.
    pub const fn new<const LEN: usize>(
        name: &'static str,
        code: u64,
        run: fn(&[u8], &mut [u8]),
    ) -> Self {
        const { assert!(20 <= LEN && LEN <= 64, "a digest has 20 to 64 bytes") };
        Self { name, code, len: LEN, run }
    }

    /// The name that `hello` carries.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The multihash code.
    pub fn code(&self) -> u64 {
        self.code
    }

    /// The length of a digest, in bytes.
    pub fn digest_len(&self) -> usize {
        self.len
    }

    /// Hashes `data`.
    pub fn hash(&self, data: &[u8]) -> Multihash {
        let mut digest = [0; 64];
        (self.run)(data, &mut digest[..self.len]);
        self.wrap(&digest[..self.len])
    }

    /// Whether `data` hashes to `digest`.
    #[inline]
    pub fn verifies(&self, digest: &[u8], data: &[u8]) -> bool {
        let mut actual = [0; 64];
        (self.run)(data, &mut actual[..self.len]);
        super::digests::same(&actual[..self.len], digest)
    }

    /// Whether `cid` holds a full-length digest of this function.
    pub fn owns(&self, cid: &Cid) -> bool {
        self.matches(cid.hash().code(), cid.hash().digest())
    }

    #[inline]
    pub(crate) fn matches(&self, code: u64, digest: &[u8]) -> bool {
        code == self.code && digest.len() == self.len
    }

    #[inline]
    pub(crate) fn wrap(&self, digest: &[u8]) -> Multihash {
        Multihash::wrap(self.code, digest).expect("digests have at most 64 bytes")
    }
}

impl Default for HashFn {
    fn default() -> Self {
        Self::SHA2_256
    }
}

impl PartialEq for HashFn {
    fn eq(&self, other: &Self) -> bool {
        (self.code, self.len) == (other.code, other.len)
    }
}

impl Eq for HashFn {}

impl fmt::Debug for HashFn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Display for HashFn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

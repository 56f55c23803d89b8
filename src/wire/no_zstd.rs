//! Stands in for zstd in a build without it, which never offers the capability.

use alloc::vec::Vec;

use crate::error::{Error, Unsupported};
use crate::terms::Capability;

#[derive(Default)]
pub(crate) struct Encoder {}

impl Encoder {
    pub(crate) fn encode(&mut self, _: &[u8], _: &[u8], _: u8, _: usize) -> Option<Vec<u8>> {
        None
    }
}

pub(super) fn decode(_: &[u8], _: &[u8], _: usize) -> Result<Vec<u8>, Error> {
    Err(Unsupported::Capability(Capability::Zstd).into())
}

//! Finding the blocks of a segment that has no index.

use std::io::{self, Read};

use bytes::Bytes;

use super::{Builder, FileId};
use crate::format::car::{Item, Reader};
use crate::format::{Block, HashFn};
use crate::machine::Output;

/// Lists the sections that match their hash, as far as the file parses.
///
/// With `contiguous` it stops at the first that does not, so that the file can be cut there.
pub(crate) fn scan(
    mut file: impl Read,
    id: FileId,
    hash: HashFn,
    contiguous: bool,
) -> io::Result<Builder> {
    const PIECE: usize = 1 << 20;
    let (mut builder, mut reader) =
        (Builder::new(id, hash, &mut Output::default()), Reader::pack(usize::MAX));
    loop {
        let mut piece = Vec::with_capacity(PIECE);
        if file.by_ref().take(PIECE as u64).read_to_end(&mut piece)? == 0 {
            return Ok(builder);
        }
        let mut piece = Bytes::from(piece);
        while let Some(item) = reader.next(&mut piece).transpose() {
            let block = match item {
                Ok(Item::Roots(_)) => continue,
                Ok(Item::Section(cid, data)) => Block::verify(hash, cid, data),
                Err(_) => return Ok(builder),
            };
            if !block.is_some_and(|block| builder.adopt(&block, reader.offset())) && contiguous {
                return Ok(builder);
            }
        }
    }
}

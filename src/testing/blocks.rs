//! The rules for `put`, `has`, `get` and `keys`.

use std::collections::HashSet;

use futures_util::future::try_join_all;

use super::subject::{Checked, Subject, ensure, stored};
use crate::format::{Block, Codec, Multihash};
use crate::future::Serve;
use crate::store::request;

const ROOMY: usize = 16 << 20;

pub(super) async fn check(subject: &Subject<'_, impl Serve>) -> Checked {
    let large: Vec<u8> = (0..1u32 << 19).flat_map(u32::to_le_bytes).collect();
    let odd = [&b"a block"[..], b"", b"\0\xff\0 not text", &large];
    let odd = odd.map(|data| subject.leaf(data.to_vec()));
    let absent = odd.each_ref().map(|block| (*block.key(), None));
    subject.expect_blocks(&absent, ROOMY, "before any `put`").await?;

    subject.put(&odd).await?;
    subject.expect_blocks(&stored(&odd), ROOMY, "after `put`").await?;
    subject.expect_blocks(&stored(&odd), 1, "with a budget of one byte").await?;

    let mut mixed = stored(&odd);
    mixed.insert(0, (neighbour(odd[0].key(), 0), None));
    mixed.insert(3, (neighbour(odd[0].key(), subject.hash.digest_len() - 1), None));
    mixed.push(mixed[1].clone());
    subject.expect_blocks(&mixed, ROOMY, "among absent and repeated keys").await?;

    // The same bytes under another codec have another CID, but are the same block.
    let twin = Block::new(subject.hash, Codec::CBOR, odd[0].data().clone());
    let fresh = subject.leaf("put twice in one call");
    let again = [odd[0].clone(), twin, fresh.clone(), fresh];
    subject.put(&again).await?;
    subject.expect_blocks(&stored(&again), ROOMY, "after a repeated `put`").await?;

    let many: Vec<_> = (0..2000).map(|i| subject.leaf(format!("block {i}"))).collect();
    try_join_all(many.chunks(250).map(|batch| subject.put(batch))).await?;
    subject.expect_blocks(&stored(&many), ROOMY, "after overlapping calls to `put`").await?;

    if let Some(keys) = subject.ask(request::Keys {}).await? {
        let keys: HashSet<_> = keys.into_iter().collect();
        let unlisted = odd.iter().chain(&many).filter(|block| !keys.contains(block.key())).count();
        ensure!(unlisted == 0, "`keys` leaves out {unlisted} stored blocks");
        let count = subject.ask(request::BlockCount {}).await?.unwrap_or(u64::MAX);
        ensure!(count >= keys.len() as u64, "`block_count` gives {count}, fewer than `keys` lists");
    }
    Ok(())
}

/// A key that differs from `key` in one bit.
fn neighbour(key: &Multihash, byte: usize) -> Multihash {
    let mut digest = key.digest().to_vec();
    digest[byte] ^= 1;
    Multihash::wrap(key.code(), &digest).expect("the length is unchanged")
}

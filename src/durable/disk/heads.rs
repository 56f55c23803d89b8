//! The two copies of the head.
//!
//! They are overwritten in place, one after the other, so one is always whole. Each has room to
//! spare behind it, so a commit needs no free space and no change to the directory.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;

use bytes::Bytes;

use super::paths::{At, Directory, open_unless_link, optional, sync};
use crate::durable::backend::HeadCopy;
use crate::durable::encoding::{Field, sealed_len, unseal};
use crate::durable::fault::Result;

const SLACK: usize = 32 << 10;

pub(super) fn read_copy(dir: &Directory, copy: HeadCopy) -> Result<Option<Bytes>> {
    let path = dir.root.join(copy.path());
    let Some(mut file) = optional(File::open(&path).at("open", &path))? else { return Ok(None) };
    let mut bytes = Vec::new();
    let mut read_to = |len: usize, bytes: &mut Vec<u8>| {
        let more = len.saturating_sub(bytes.len());
        bytes.reserve(more.min(1 << 20));
        Read::by_ref(&mut file).take(more as u64).read_to_end(bytes).at("read", &path)
    };
    let read = read_to(4096, &mut bytes)
        .and_then(|_| read_to(sealed_len(&bytes).unwrap_or(0), &mut bytes));
    // What cannot be read of one copy is damage like any other.
    read.map(drop).or_else(|fault| if fault.is_damage() { Ok(()) } else { Err(fault) })?;
    bytes.truncate(sealed_len(&bytes).unwrap_or(usize::MAX));
    Ok(Some(bytes.into()))
}

/// The format's version and the clock, which starts the head, if the copy is sound.
fn age(bytes: &Option<Bytes>) -> Option<(u8, Option<u64>)> {
    unseal(&mut bytes.as_deref()?).map(|(version, mut body)| (version, Field::take(&mut body)))
}

/// The later of the sound copies, or a damaged one if neither is sound.
pub(super) fn read(dir: &Directory) -> Result<Option<Bytes>> {
    let mut last = None;
    loop {
        let (main, spare) = (read_copy(dir, HeadCopy::Main)?, read_copy(dir, HeadCopy::Spare)?);
        match (age(&main), age(&spare)) {
            (None, None) => {}
            (of_main, of_spare) => return Ok(if of_main >= of_spare { main } else { spare }),
        }
        // Two commits in a row may each have torn one of the reads.
        let both = (main, spare);
        if last.replace(both.clone()).is_some_and(|last| last == both) {
            return Ok(both.0.or(both.1));
        }
    }
}

/// Replaces `old` with `new`. The caller holds the lock on commits.
pub(super) fn write(dir: &Directory, old: Option<&Bytes>, new: &[u8]) -> Result<()> {
    let mut order = [HeadCopy::Spare, HeadCopy::Main];
    // A copy that is the only one with `old` goes last.
    if read_copy(dir, HeadCopy::Main)?.as_ref() != old {
        order.reverse();
    }
    let mut is_new = false;
    for (place, copy) in order.into_iter().enumerate() {
        let path = dir.root.join(copy.path());
        let written = match optional(open_unless_link(&path, true)) {
            Ok(Some(file)) => overwrite(&file, new).at("write", &path),
            Ok(None) => create(dir, &path, new).map(|()| is_new = true),
            Err(fault) => Err(fault),
        };
        // After a failed sync, nobody may build on what the cache shows.
        written.inspect_err(|_| {
            for (copy, old) in order[..=place].iter().rev().filter_map(|copy| Some((copy, old?))) {
                _ = open_unless_link(&dir.root.join(copy.path()), true)
                    .map(|file| overwrite(&file, old));
            }
        })?;
    }
    if is_new { sync(&dir.root) } else { Ok(()) }
}

fn overwrite(file: &File, bytes: &[u8]) -> std::io::Result<()> {
    let len = file.metadata()?.len();
    if len < (bytes.len() + SLACK) as u64 {
        let grown = file.write_all_at(&vec![0; bytes.len() + 2 * SLACK - len as usize], len);
        if file.metadata()?.len() < bytes.len() as u64 {
            return grown;
        }
    }
    file.write_all_at(bytes, 0)?;
    file.sync_data()
}

fn create(dir: &Directory, path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_extension("new");
    _ = fs::remove_file(&draft);
    let mut file = dir.create_file(&draft)?;
    // Format 1 kept the names in a folder that may be more private than the store's own.
    if let (Ok(old), Ok(own)) = (dir.root.join("catalog").metadata(), file.metadata()) {
        _ = file.set_permissions(PermissionsExt::from_mode(own.mode() & old.mode() & 0o666));
    }
    file.write_all(bytes).at("write", &draft)?;
    // The next commit tries again.
    _ = file.write_all(&[0; 2 * SLACK]);
    file.sync_data().at("write", &draft)?;
    fs::rename(&draft, path).at("create", path)
}

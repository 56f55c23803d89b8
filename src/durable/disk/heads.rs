//! The two copies of the head.
//!
//! They are overwritten in place, one after the other, so one is always whole. Each has room to
//! spare behind it, so a commit needs no free space and no change to the directory.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;

use bytes::Bytes;

use super::paths::{At, Directory, open_unless_link, optional, read_range, sync};
use crate::durable::backend::HeadCopy;
use crate::durable::encoding::{Field, sealed_len, unseal};
use crate::durable::fault::Result;

const SLACK: usize = 32 << 10;

pub(super) fn read_copy(dir: &Directory, copy: HeadCopy) -> Result<Option<Bytes>> {
    let path = dir.root.join(copy.path());
    let Some(file) = optional(File::open(&path).at("open", &path))? else { return Ok(None) };
    // One read has nearly any head, and every session makes several.
    let read = read_range(&file, 0..SLACK as u64).and_then(|bytes| match sealed_len(&bytes) {
        Some(len) if len > SLACK => read_range(&file, 0..len as u64),
        _ => Ok(bytes),
    });
    // What cannot be read of one copy is damage like any other.
    let mut bytes = match read.at("read", &path) {
        Err(fault) if fault.is_damage() => Bytes::new(),
        read => read?,
    };
    bytes.truncate(sealed_len(&bytes).unwrap_or(usize::MAX));
    Ok(Some(bytes))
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
        if main == spare {
            return Ok(main);
        }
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
            Ok(Some(file)) if !is_shared(&file) => overwrite(&file, new).at("write", &path),
            Ok(_) => replace(dir, &path, new, 2 * SLACK).map(|()| is_new = true),
            Err(fault) => Err(fault),
        };
        // After a failed sync, nobody may build on what the cache shows.
        written.inspect_err(|_| {
            for (copy, old) in order[..=place].iter().rev().filter_map(|copy| Some((copy, old?))) {
                _ = open_unless_link(&dir.root.join(copy.path()), true)
                    .map(|file| is_shared(&file) || overwrite(&file, old).is_ok());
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

/// Whether a copy made with hard links has this file too, so that it must not change.
pub(super) fn is_shared(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.nlink() > 1)
}

/// Puts a new file at `path`, with `slack` bytes of room behind it if the disk has them.
pub(super) fn replace(dir: &Directory, path: &Path, bytes: &[u8], slack: usize) -> Result<()> {
    let draft = path.with_extension("new");
    _ = fs::remove_file(&draft);
    let mut file = dir.create_file(&draft)?;
    // Format 1 kept the names in a folder that may be more private than the store's own.
    if let (Ok(old), Ok(own)) = (dir.root.join("catalog").metadata(), file.metadata()) {
        _ = file.set_permissions(PermissionsExt::from_mode(own.mode() & old.mode() & 0o666));
    }
    file.write_all(bytes).at("write", &draft)?;
    _ = file.write_all(&vec![0; slack]);
    file.sync_data().at("write", &draft)?;
    fs::rename(&draft, path).at("create", path)
}

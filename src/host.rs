//! What the parts around the core all ask of the standard library.

use std::sync::{Mutex, MutexGuard, PoisonError};

#[cfg(any(feature = "disk", feature = "http", feature = "s3"))]
pub(crate) fn unix_time() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

/// Nothing that these locks guard is left half changed by a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether `dir` holds a store, of any format.
#[cfg(feature = "files")]
pub(crate) fn is_store(dir: &std::path::Path) -> bool {
    use std::io::Read;
    let has_magic = |name| {
        let (path, mut start) = (dir.join(name), [0; 8]);
        let mut read = || std::fs::File::open(&path)?.read_exact(&mut start);
        path.is_file() && read().is_ok() && start.starts_with(b"dagsync") && start[7] < 9
    };
    dir.join("data").is_dir() && dir.join("catalog/data.mdb").is_file()
        || ["head", "spare"].into_iter().any(has_magic)
}

/// Gives a new file or directory in a store the owner, group and mode of `model`, a directory, as
/// far as this process may. So a team can share a store, and root leaves it usable.
#[cfg(any(feature = "disk", feature = "files"))]
pub(crate) fn inherit(file: &std::fs::File, model: &std::fs::Metadata) {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    let Ok(own) = file.metadata() else { return };
    if (own.uid(), own.gid()) != (model.uid(), model.gid()) {
        _ = fchown(file, Some(model.uid()), Some(model.gid()))
            .or_else(|_| fchown(file, None, Some(model.gid())));
    }
    let mode = model.mode() & if own.is_dir() { 0o2777 } else { 0o666 };
    if own.mode() & 0o7777 != mode {
        _ = file.set_permissions(PermissionsExt::from_mode(mode));
    }
}

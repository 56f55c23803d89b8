//! A bucket as a backend.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use object_store::{GetOptions, GetRange, ObjectStoreExt};

use super::client::{Bucket, insist};
use super::upload::Upload;
use crate::durable::backend::{
    Backend, Distance, File, HeadCopy, Listed, OpenFile, Pending, Piece, Sink, Version,
};
use crate::durable::fault::{Fault, Result};
use crate::host::lock;

/// Each further try follows another writer's success.
const TRIES: usize = 64;

impl Bucket {
    /// Fails unless the server refuses a put whose condition is false, and takes one whose is true.
    fn probe(&self) -> Result<()> {
        const PROBE: &str = "probe";
        let content = Bytes::from_static(b"dagsync tests conditional puts on this object.\n");
        let put = |over: Option<&Version>| insist(|| self.put_if(PROBE, over, content.clone()));
        let stale = Version { tags: [Some(format!("\"{:032}\"", 0)), None], ..Version::default() };
        // Only the first put that a store ever sees may create the object.
        let created = put(None)?;
        if created.is_some() && put(None)?.is_some() || put(Some(&stale))?.is_some() {
            return Err(Fault::Unconditional(self.to_string()));
        }
        let (mut current, mut refusals) =
            (created.map_or_else(|| self.get(PROBE), |it| Ok(Some(it)))?, 0);
        for _ in 0..TRIES {
            if current.is_some() && put(current.as_ref())?.is_some() {
                return Ok(());
            }
            // Another process may have probed meanwhile.
            let earlier = std::mem::replace(&mut current, self.get(PROBE)?);
            refusals += usize::from(
                earlier.map(|it| it.tags) == current.as_ref().map(|it| it.tags.clone()),
            );
            if refusals == 3 {
                return Err(Fault::RefusesConditions(self.to_string()));
            }
        }
        Err(Fault::Contended(self.to_string()))
    }
}

impl Backend for Bucket {
    fn reach(&self) -> Distance {
        Distance::Remote
    }

    fn check_writable(&self) -> Result<()> {
        if !self.0.probed.load(Ordering::Relaxed) {
            self.probe()?;
            self.0.probed.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// The spare is written second, and so may be behind. Only a recovery falls back on it.
    fn read_head(&self) -> Result<Option<Version>> {
        self.get(HeadCopy::Main.path())
    }

    fn read_copy(&self, copy: HeadCopy) -> Result<Option<Bytes>> {
        Ok(self.get(copy.path())?.map(|version| version.bytes))
    }

    fn swap_head(&self, over: Option<&Version>, head: Bytes) -> Result<Option<Version>> {
        self.put_if(HeadCopy::Main.path(), over, head)
    }

    fn follow_head(&self, head: &Bytes, is_later: &dyn Fn(&[u8]) -> bool) -> Result<()> {
        let (path, mut known) = (HeadCopy::Spare.path(), lock(&self.0.spare));
        for _ in 0..TRIES {
            let spare = known.take().map_or_else(|| self.get(path), |known| Ok(Some(known)))?;
            if spare.as_ref().is_some_and(|spare| is_later(&spare.bytes)) {
                return Ok(());
            }
            *known = insist(|| self.put_if(path, spare.as_ref(), head.clone()))?;
            if known.is_some() {
                return Ok(());
            }
        }
        Err(Fault::Contended(self.to_string()))
    }

    fn open(&self, file: File) -> Result<Arc<dyn OpenFile>> {
        Ok(Arc::new(Object(self.clone(), file)))
    }

    fn create(&self, file: File) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Upload::new(self, file.path())))
    }

    fn list(&self) -> Result<Vec<Listed>> {
        let request = self.spawn(File::FOLDER, |objects, folder| async move {
            objects.list_with_delimiter(Some(&folder)).await.map(|listed| listed.objects)
        });
        let objects = match request.wait() {
            Err(Fault::Missing(_)) => Vec::new(),
            objects => objects?,
        };
        let listed = objects.into_iter().filter_map(|meta| {
            let time = meta.last_modified.timestamp().try_into().unwrap_or(0);
            Some(Listed { file: File::named(meta.location.filename()?)?, len: meta.size, time })
        });
        Ok(listed.collect())
    }

    fn delete(&self, files: &[File]) -> Result<()> {
        let Some(first) = files.first() else { return Ok(()) };
        insist(|| {
            let paths: Vec<_> = files.iter().map(|file| self.locate(&file.path())).collect();
            let request = self.spawn(&first.path(), |objects, _| async move {
                let deleted = objects.delete_stream(stream::iter(paths).map(Ok).boxed());
                deleted.try_for_each(async |_| Ok(())).await
            });
            request.wait()
        })
    }
}

struct Object(Bucket, File);

impl OpenFile for Object {
    fn read(&self, range: Range<u64>) -> Pending<Piece> {
        self.0.spawn(&self.1.path(), |objects, path| async move {
            let start = range.start;
            let options = GetOptions::new().with_range(Some(GetRange::Bounded(range)));
            match objects.get_opts(&path, options).await {
                Ok(got) => Ok(Piece { file_len: got.meta.size, bytes: got.bytes().await? }),
                // A range that starts past the end is an error with no kind of its own.
                Err(error @ object_store::Error::Generic { .. }) => {
                    let short = objects.head(&path).await.ok().filter(|meta| meta.size <= start);
                    short
                        .map(|meta| Piece { bytes: Bytes::new(), file_len: meta.size })
                        .ok_or(error)
                }
                Err(error) => Err(error),
            }
        })
    }
}

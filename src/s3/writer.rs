//! Writing blocks: into a segment that streams to the bucket, and is then published.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bytes::Buf;

use super::Shared;
use super::bucket::{Bucket, Object};
use super::error::{Result, S3Error};
use super::state::{Permit, State};
use super::upload::Upload;
use crate::error::StoreError;
use crate::format::{Block, HashFn, Multihash, Name};
use crate::machine::Output;
use crate::segment::{Builder, FileId};
use crate::store::StoreResult;

/// A killed writer loses at most two segments, and each costs five requests beyond its parts.
pub(super) const MAX_SEGMENT: u64 = 64 << 20;

/// The blocks that one handle has taken and not yet published.
#[derive(Default)]
pub(super) struct Writer {
    /// The names that the blocks are meant for.
    pub(super) names: Vec<Name>,
    open: Option<Open>,
    /// A full segment, which a thread publishes while the next one fills.
    sealing: Option<(Arc<Builder>, JoinHandle<Result<()>>)>,
    /// Blocks were lost after their `put` was answered, so nothing may be bound.
    failure: Option<StoreError>,
}

struct Open {
    segment: Segment,
    /// A collection deletes every segment that is unpublished when it starts.
    permit: Permit,
    started: Instant,
}

/// A segment on its way to the bucket.
struct Segment {
    builder: Builder,
    output: Output,
    upload: Upload,
}

impl Writer {
    /// An unfinished upload cannot be read, so a slow sync publishes this often to be resumable.
    const MAX_AGE: Duration = Duration::from_secs(60);

    pub(super) fn holds(&self, key: &Multihash) -> bool {
        let open = self.open.iter().map(|open| &open.segment.builder);
        let mut builders = open.chain(self.sealing.iter().map(|(builder, _)| &**builder));
        builders.any(|builder| builder.find(key.digest()).is_some())
    }

    pub(super) fn is_idle(&self) -> bool {
        self.open.is_none() && self.sealing.is_none()
    }

    /// A session starts that shares the handle with no other, and so relies on no lost block.
    pub(super) fn recover(&mut self) {
        (self.failure, self.names) = (None, Vec::new());
    }

    pub(super) fn put(
        &mut self,
        shared: &Arc<Shared>,
        permit: Permit,
        blocks: &[Block],
    ) -> StoreResult<()> {
        self.guarded(|writer| {
            for block in blocks {
                let open = writer.open.get_or_insert_with(|| Open {
                    segment: Segment::new(&shared.bucket, shared.hash),
                    permit,
                    started: Instant::now(),
                });
                open.segment.append(block)?;
                if open.segment.is_full() {
                    writer.rotate(shared)?;
                }
            }
            if writer.open.as_ref().is_some_and(|open| open.started.elapsed() > Self::MAX_AGE) {
                writer.rotate(shared)?;
            }
            Ok(())
        })
    }

    /// Publishes all that was put. The commit that takes the last segment also applies `edit`.
    pub(super) fn flush<T>(
        &mut self,
        shared: &Shared,
        permit: Permit,
        mut edit: impl FnMut(&mut State) -> T,
    ) -> StoreResult<T> {
        let published = self.guarded(|writer| {
            let Some(Open { segment, permit: earlier, .. }) = writer.open.take() else {
                return Ok(writer.join().map(|()| None)?);
            };
            let (builder, upload) = segment.close()?;
            finish(&shared.bucket, &builder, upload)?;
            writer.join()?;
            let permit = Permit { epoch: permit.epoch.min(earlier.epoch), ..permit };
            Ok(Some(shared.catalog.commit(permit, |state| {
                state.publish(builder.id(), builder.blocks() as u64, &writer.names);
                edit(state)
            })?))
        })?;
        Ok(published.map_or_else(|| shared.catalog.commit(permit, edit), Ok)?)
    }

    fn rotate(&mut self, shared: &Arc<Shared>) -> Result<()> {
        self.join()?;
        let Some(Open { segment, permit, .. }) = self.open.take() else { return Ok(()) };
        let (builder, upload) = segment.close()?;
        let (shared, names, builder) = (shared.clone(), self.names.clone(), Arc::new(builder));
        let sealed = builder.clone();
        let thread = thread::Builder::new().name("dagsync-s3-seal".into()).spawn(move || {
            finish(&shared.bucket, &sealed, upload)?;
            let blocks = sealed.blocks() as u64;
            shared.catalog.commit(permit, |state| state.publish(sealed.id(), blocks, &names))?;
            // The next commit finds the same indexes due.
            _ = shared.merge(false);
            Ok(())
        });
        self.sealing = Some((builder, thread.map_err(|_| S3Error::Thread)?));
        Ok(())
    }

    fn join(&mut self) -> Result<()> {
        let join = |(_, thread): (_, JoinHandle<_>)| thread.join().unwrap_or(Err(S3Error::Thread));
        self.sealing.take().map_or(Ok(()), join)
    }

    /// Runs `write`, whose failure loses the open segment and so fails every later write.
    fn guarded<T>(&mut self, write: impl FnOnce(&mut Self) -> StoreResult<T>) -> StoreResult<T> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        write(self).inspect_err(|failure| {
            (self.failure, self.open) = (Some(failure.clone()), None);
            _ = self.join();
        })
    }
}

impl Segment {
    /// Small blocks are packed into runs of about this length before they join a part.
    const RUN: usize = 256 << 10;

    fn new(bucket: &Bucket, hash: HashFn) -> Self {
        let (id, mut output) = (FileId::random(), Output::default());
        let builder = Builder::new(id, hash, &mut output);
        Self { builder, output, upload: Upload::new(bucket, Object::Segment(id), u32::MAX.into()) }
    }

    #[inline]
    fn append(&mut self, block: &Block) -> StoreResult<()> {
        self.builder.append(block, &mut self.output)?;
        if self.output.remaining() >= Self::RUN {
            self.drain()?;
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.builder.len() >= MAX_SEGMENT || self.builder.is_full()
    }

    /// Returns the list of its blocks, and the upload, which has all of its bytes.
    fn close(mut self) -> Result<(Builder, Upload)> {
        self.drain()?;
        Ok((self.builder, self.upload))
    }

    fn drain(&mut self) -> Result<()> {
        std::iter::from_fn(|| self.output.pop()).try_for_each(|piece| self.upload.write(piece))
    }
}

/// Returns once a segment and its index are both visible.
fn finish(bucket: &Bucket, builder: &Builder, upload: Upload) -> Result<()> {
    let index = bucket.put(Object::Index(builder.id()), builder.index());
    upload.finish()?;
    index.wait()
}

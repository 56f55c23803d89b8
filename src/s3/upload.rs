//! Streams one object to the bucket: in one put if it is short, and otherwise in parts.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};

use super::bucket::{Bucket, Object, Task};
use super::error::Result;

/// Dropping it unfinished aborts the upload, since a bucket charges for stray parts.
pub(super) struct Upload {
    bucket: Bucket,
    object: Object,
    part_len: usize,
    pending: Vec<Bytes>,
    pending_len: usize,
    multipart: Option<Box<dyn MultipartUpload>>,
    flights: VecDeque<Task<()>>,
}

impl Upload {
    /// S3 wants at least 5 MiB in each part but the last, and some servers want them all alike.
    const PART: u64 = 8 << 20;
    const MAX_PARTS: u64 = 10_000;
    const MAX_FLIGHTS: usize = 4;

    /// Starts an object of at most `max_len` bytes.
    pub(super) fn new(bucket: &Bucket, object: Object, max_len: u64) -> Self {
        Self {
            bucket: bucket.clone(),
            object,
            part_len: max_len.div_ceil(Self::MAX_PARTS).max(Self::PART) as usize,
            pending: Vec::new(),
            pending_len: 0,
            multipart: None,
            flights: VecDeque::new(),
        }
    }

    /// Appends `bytes`, and waits while too many parts are in flight.
    pub(super) fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        while !bytes.is_empty() {
            if self.pending_len == self.part_len {
                self.send_part()?;
            }
            let piece = bytes.split_to(bytes.len().min(self.part_len - self.pending_len));
            self.pending_len += piece.len();
            self.pending.push(piece);
        }
        Ok(())
    }

    /// Returns once the whole object is visible.
    pub(super) fn finish(mut self) -> Result<()> {
        if self.multipart.is_none() {
            let payload = self.take_pending();
            return self.bucket.put(self.object, payload).wait();
        }
        self.send_part()?;
        self.wait(0)?;
        let mut multipart = self.take_multipart()?;
        let request = self.bucket.spawn(self.object, |_, _| async move {
            let completed = multipart.complete().await;
            if completed.is_err() {
                _ = multipart.abort().await;
            }
            completed.map(drop)
        });
        request.wait()
    }

    fn send_part(&mut self) -> Result<()> {
        self.wait(Self::MAX_FLIGHTS - 1)?;
        let (multipart, payload) = (self.take_multipart()?, self.take_pending());
        let part = self.multipart.insert(multipart).put_part(payload);
        self.flights.push_back(self.bucket.spawn(self.object, |_, _| part));
        Ok(())
    }

    fn take_multipart(&mut self) -> Result<Box<dyn MultipartUpload>> {
        if let Some(multipart) = self.multipart.take() {
            return Ok(multipart);
        }
        let bucket = &self.bucket;
        bucket
            .spawn(self.object, |objects, path| async move { objects.put_multipart(&path).await })
            .wait()
    }

    fn take_pending(&mut self) -> PutPayload {
        self.pending_len = 0;
        mem::take(&mut self.pending).into_iter().collect()
    }

    fn wait(&mut self, max_flights: usize) -> Result<()> {
        let excess = self.flights.len().saturating_sub(max_flights);
        self.flights.drain(..excess).try_for_each(Task::wait)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut multipart) = self.multipart.take() {
            // A part that is still in flight could outlive the abort.
            self.flights.drain(..).for_each(|part| _ = part.wait());
            _ = self
                .bucket
                .spawn(self.object, |_, _| async move { multipart.abort().await })
                .wait();
        }
    }
}

//! Streams one object to the bucket: in one put if it is short, and otherwise in parts.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};

use super::client::Bucket;
use crate::durable::backend::{Pending, Sink};
use crate::durable::fault::Result;

/// Dropping it unfinished aborts the upload, since a bucket charges for stray parts.
pub(super) struct Upload {
    bucket: Bucket,
    path: String,
    pending: Vec<Bytes>,
    pending_len: usize,
    multipart: Option<Box<dyn MultipartUpload>>,
    flights: VecDeque<Pending<()>>,
}

impl Upload {
    /// Some servers want all parts but the last alike. S3 takes 10,000, which makes 156 GiB.
    const PART: usize = 16 << 20;
    const MAX_FLIGHTS: usize = 2;

    pub(super) fn new(bucket: &Bucket, path: String) -> Self {
        let (pending, pending_len, multipart, flights) = Default::default();
        Self { bucket: bucket.clone(), path, pending, pending_len, multipart, flights }
    }

    fn send_part(&mut self) -> Result<()> {
        self.wait(Self::MAX_FLIGHTS - 1)?;
        let (multipart, payload) = (self.take_multipart()?, self.take_pending());
        let part = self.multipart.insert(multipart).put_part(payload);
        self.flights.push_back(self.bucket.spawn(&self.path, |_, _| part));
        Ok(())
    }

    fn complete(mut self) -> Result<()> {
        self.send_part()?;
        self.wait(0)?;
        let mut multipart = self.take_multipart()?;
        let request = self.bucket.spawn(&self.path, |_, _| async move {
            let completed = multipart.complete().await;
            if completed.is_err() {
                _ = multipart.abort().await;
            }
            completed.map(drop)
        });
        request.wait()
    }

    fn take_multipart(&mut self) -> Result<Box<dyn MultipartUpload>> {
        let start = || {
            self.bucket.spawn(&self.path, |objects, path| async move {
                objects.put_multipart(&path).await
            })
        };
        self.multipart.take().map_or_else(|| start().wait(), Ok)
    }

    fn take_pending(&mut self) -> PutPayload {
        self.pending_len = 0;
        mem::take(&mut self.pending).into_iter().collect()
    }

    fn wait(&mut self, max_flights: usize) -> Result<()> {
        while self.flights.len() > max_flights {
            self.flights.pop_front().map_or(Ok(()), Pending::wait)?;
        }
        Ok(())
    }
}

impl Sink for Upload {
    /// It waits while too many parts are in flight.
    fn write(&mut self, pieces: Vec<Bytes>) -> Result<()> {
        for mut bytes in pieces {
            while !bytes.is_empty() {
                if self.pending_len == Self::PART {
                    self.send_part()?;
                }
                let piece = bytes.split_to(bytes.len().min(Self::PART - self.pending_len));
                self.pending_len += piece.len();
                self.pending.push(piece);
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Pending<()> {
        if self.multipart.is_some() {
            return Pending::new(|| self.complete());
        }
        let payload = self.take_pending();
        self.bucket.spawn(&self.path, |objects, path| async move {
            objects.put(&path, payload).await.map(drop)
        })
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut multipart) = self.multipart.take() {
            // A part that is still in flight could outlive the abort.
            self.flights.drain(..).for_each(|part| _ = part.wait());
            _ = self.bucket.spawn(&self.path, |_, _| async move { multipart.abort().await }).wait();
        }
    }
}

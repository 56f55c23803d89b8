//! A web server as a backend.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::client::Client;
use crate::durable::backend::{
    Backend, Distance, File, FileId, HeadCopy, Listed, OpenFile, Pending, Piece, Sink, Version,
};
use crate::durable::catalog::Place;
use crate::durable::encoding::{sealed_len, unseal};
use crate::durable::fault::{Fault, Result};
use crate::durable::pool::Pool;

/// Where an [`HttpStore`](super::HttpStore) lies.
#[derive(Clone)]
pub struct Website {
    client: Client,
    pool: Arc<Pool>,
}

impl Website {
    /// Nearly every head is shorter than the first, and none comes near the second.
    const USUAL_HEAD: u64 = 32 << 10;
    const MAX_HEAD: u64 = 4 << 20;

    pub(super) fn new(url: &str) -> Result<Self> {
        let client = Client::new(url)?;
        Ok(Self { client, pool: Arc::new(Pool::new("dagsync-http", Client::CONNECTIONS)) })
    }

    fn refuse<T>(&self) -> Result<T> {
        Err(Fault::ReadOnly(self.to_string()))
    }
}

impl Backend for Website {
    fn reach(&self) -> Distance {
        Distance::Public
    }

    fn check_writable(&self) -> Result<()> {
        self.refuse()
    }

    /// A directory's head is overwritten in place, so a server may catch it torn. Its spare is
    /// whole then.
    fn read_head(&self) -> Result<Option<Version>> {
        let is_sound = |bytes: &Bytes| unseal(&mut &bytes[..]).is_some();
        let mut head = self.read_copy(HeadCopy::Main)?;
        for copy in [HeadCopy::Spare, HeadCopy::Main] {
            if !head.as_ref().is_some_and(is_sound) {
                head = self.read_copy(copy)?.or(head);
            }
        }
        match head {
            Some(bytes) if sealed_len(&bytes).is_none() => {
                Err(Fault::NotStatic(self.describe("head"), "it is some other kind of file"))
            }
            Some(bytes) => Ok(Some(Version { bytes, ..Version::default() })),
            None => Err(Fault::NoStore(self.to_string())),
        }
    }

    fn read_copy(&self, copy: HeadCopy) -> Result<Option<Bytes>> {
        let get = |len| self.client.get(copy.path(), 0..len, Some(FileId::random().0));
        let mut bytes = match get(Self::USUAL_HEAD) {
            Err(Fault::Missing(_)) => return Ok(None),
            piece => piece?.bytes,
        };
        let claimed = sealed_len(&bytes).unwrap_or(0) as u64;
        if (Self::USUAL_HEAD + 1..=Self::MAX_HEAD).contains(&claimed) {
            bytes = get(claimed + Self::USUAL_HEAD)?.bytes;
        }
        bytes.truncate(sealed_len(&bytes).unwrap_or(usize::MAX));
        Ok(Some(bytes))
    }

    fn swap_head(&self, _: Option<&Version>, _: Bytes) -> Result<Option<Version>> {
        self.refuse()
    }

    fn open(&self, file: File) -> Result<Arc<dyn OpenFile>> {
        Ok(Arc::new(Resource(self.clone(), file)))
    }

    fn create(&self, _: File) -> Result<Box<dyn Sink>> {
        self.refuse()
    }

    /// Only writers list.
    fn list(&self) -> Result<Vec<Listed>> {
        self.refuse()
    }

    fn delete(&self, _: &[File]) -> Result<()> {
        self.refuse()
    }
}

impl Place for Website {}

struct Resource(Website, File);

impl OpenFile for Resource {
    fn read(&self, range: Range<u64>) -> Pending<Piece> {
        let (client, path) = (self.0.client.clone(), self.1.path());
        Pool::run(Some(&self.0.pool), move || client.get(&path, range, None)).into()
    }
}

impl fmt::Display for Website {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.client.base)
    }
}

impl fmt::Debug for Website {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Website").field(&self.client.base).finish()
    }
}

//! Requests to a bucket, made from blocking code and run on a small runtime.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    GetOptions, GetRange, ObjectStore, ObjectStoreExt, PutMode, PutPayload, UpdateVersion,
};
use tokio::runtime::{self, Runtime};

use super::error::{Result, S3Error};
use crate::error::PeerText;
use crate::segment::FileId;

/// Where a store lies: a prefix in a bucket, and the client that reaches it.
#[derive(Clone)]
pub struct Bucket(Arc<Client>);

struct Client {
    objects: Arc<dyn ObjectStore>,
    prefix: Path,
    label: String,
    endpoint: Option<String>,
    /// Taken only by `drop`.
    runtime: Option<Runtime>,
}

/// An object of a store. Only the catalog is ever replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Object {
    Catalog,
    /// Takes the puts that find out whether the server heeds conditions.
    Probe,
    Segment(FileId),
    Index(FileId),
    Names(FileId),
    Log(FileId),
}

/// Some bytes of an object.
#[derive(Clone)]
pub(super) struct Piece {
    pub(super) bytes: Bytes,
    pub(super) object_len: u64,
}

/// An object, as a listing shows it.
pub(super) struct Listed {
    pub(super) object: Object,
    pub(super) len: u64,
    /// When it was written, in Unix seconds.
    pub(super) time: u64,
}

/// A request in flight. It runs to its end even if nobody waits.
pub(super) struct Task<T>(mpsc::Receiver<Result<T>>);

impl Bucket {
    /// The most requests that one call has in flight.
    const CONCURRENCY: usize = 32;
    /// The catalog is small and is read first, so this is how long a silent server is given.
    const CATALOG_TIMEOUT: Duration = Duration::from_secs(20);

    /// A prefix in any object store that has conditional puts, such as the one in memory.
    pub fn new(objects: Arc<dyn ObjectStore>, prefix: Path) -> Result<Self> {
        let label = format!("{objects}/{prefix}");
        Self::start(objects, prefix, label, None)
    }

    pub(super) fn start(
        objects: Arc<dyn ObjectStore>,
        prefix: Path,
        label: String,
        endpoint: Option<String>,
    ) -> Result<Self> {
        let threads = std::thread::available_parallelism().map_or(1, |count| count.get().min(8));
        let mut runtime = runtime::Builder::new_multi_thread();
        runtime.worker_threads(threads).thread_name("dagsync-s3").enable_all();
        let runtime = Some(runtime.build().map_err(|_| S3Error::Thread)?);
        Ok(Self(Arc::new(Client { objects, prefix, label, endpoint, runtime })))
    }

    pub(super) fn describe(&self, object: Object) -> String {
        format!("{self}/{object}")
    }

    /// Starts the request that `make` builds for `object`.
    pub(super) fn spawn<T: Send + 'static, F>(
        &self,
        object: Object,
        make: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Task<T>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let request = make(self.0.objects.clone(), self.path(&object.to_string()));
        let (sender, receiver) = mpsc::sync_channel(1);
        let (store, mut place) = (self.to_string(), self.describe(object));
        let server = self.0.endpoint.as_ref().map(|endpoint| format!(" at {endpoint}"));
        self.0.runtime.as_ref().expect("only `drop` takes the runtime").spawn(async move {
            place.extend(server);
            _ = sender.send(request.await.map_err(|error| match S3Error::of(place, &error) {
                S3Error::NoBucket(_) => S3Error::NoBucket(store),
                error => error,
            }));
        });
        Task(receiver)
    }

    pub(super) fn get(&self, object: Object) -> Task<Bytes> {
        self.spawn(object, |objects, path| async move { objects.get(&path).await?.bytes().await })
    }

    /// The bytes in `range`, or as many of them as the object has.
    pub(super) fn get_range(&self, object: Object, range: Range<u64>) -> Task<Piece> {
        self.spawn(object, |objects, path| async move {
            let start = range.start;
            let options = GetOptions::new().with_range(Some(GetRange::Bounded(range)));
            match objects.get_opts(&path, options).await {
                Ok(got) => Ok(Piece { object_len: got.meta.size, bytes: got.bytes().await? }),
                // A range that starts past the end is an error with no kind of its own.
                Err(error @ object_store::Error::Generic { .. }) => {
                    let short = objects.head(&path).await.ok().filter(|meta| meta.size <= start);
                    short
                        .map(|meta| Piece { bytes: Bytes::new(), object_len: meta.size })
                        .ok_or(error)
                }
                Err(error) => Err(error),
            }
        })
    }

    /// The catalog, with the version that a conditional put must name.
    pub(super) fn get_catalog(&self) -> Result<(Bytes, UpdateVersion)> {
        let request = self.spawn(Object::Catalog, |objects, path| async move {
            let got = objects.get(&path).await?;
            let version =
                UpdateVersion { e_tag: got.meta.e_tag.clone(), version: got.meta.version.clone() };
            Ok((got.bytes().await?, version))
        });
        request.0.recv_timeout(Self::CATALOG_TIMEOUT).unwrap_or_else(|_| {
            let cause = PeerText::new("the server does not answer");
            Err(S3Error::Request { object: self.describe(Object::Catalog), cause })
        })
    }

    pub(super) fn put(&self, object: Object, payload: impl Into<PutPayload>) -> Task<()> {
        let payload = payload.into();
        self.spawn(
            object,
            |objects, path| async move { objects.put(&path, payload).await.map(drop) },
        )
    }

    /// The new version, or `None` if the server refused. The client retries, so a refusal may
    /// follow an earlier try that landed.
    pub(super) fn put_if(
        &self,
        object: Object,
        bytes: Bytes,
        mode: PutMode,
    ) -> Result<Option<UpdateVersion>> {
        use object_store::Error::{AlreadyExists, Precondition};
        let request = self.spawn(object, |objects, path| async move {
            match objects.put_opts(&path, bytes.into(), mode.into()).await {
                Ok(put) => Ok(Some(put.into())),
                Err(AlreadyExists { .. } | Precondition { .. }) => Ok(None),
                Err(error) => Err(error),
            }
        });
        request.wait()
    }

    /// The objects that are written once. Whatever else lies under the prefix is left out.
    pub(super) fn list(&self) -> Result<Vec<Listed>> {
        let folder = self.path(Object::FOLDER);
        let request = self.spawn(Object::Catalog, |objects, _| async move {
            objects.list_with_delimiter(Some(&folder)).await
        });
        let listed = request.wait()?.objects.into_iter().filter_map(|meta| {
            let time = meta.last_modified.timestamp().try_into().unwrap_or(0);
            Some(Listed { object: Object::named(meta.location.filename()?)?, len: meta.size, time })
        });
        Ok(listed.collect())
    }

    pub(super) fn delete(&self, doomed: impl IntoIterator<Item = Object>) -> Result<()> {
        let doomed: Vec<_> = doomed.into_iter().collect();
        let Some(&first) = doomed.first() else { return Ok(()) };
        insist(|| {
            let paths: Vec<_> =
                doomed.iter().map(|object| self.path(&object.to_string())).collect();
            let request = self.spawn(first, |objects, _| async move {
                let deleted = objects.delete_stream(stream::iter(paths).map(Ok).boxed());
                deleted.try_for_each(async |_| Ok(())).await
            });
            request.wait()
        })
    }

    fn path(&self, relative: &str) -> Path {
        self.0.prefix.parts().chain(relative.split('/').map(Into::into)).collect()
    }
}

/// Repeats a request that does no harm twice, but that the client does not know to be so.
///
/// MinIO closes a connection on which it has refused a put, and the next request on it is lost.
pub(super) fn insist<T>(request: impl Fn() -> Result<T>) -> Result<T> {
    (0..3).fold(request(), |answer, _| match answer {
        Err(S3Error::Request { .. }) => request(),
        answer => answer,
    })
}

/// The results of `tasks` in order, which it starts only as room in flight allows.
pub(super) fn in_flight<T>(
    tasks: impl IntoIterator<Item = Task<T>>,
) -> impl Iterator<Item = Result<T>> {
    let (mut tasks, mut flights) = (tasks.into_iter(), VecDeque::new());
    std::iter::from_fn(move || {
        let room = Bucket::CONCURRENCY - flights.len();
        flights.extend(tasks.by_ref().take(room));
        flights.pop_front().map(Task::wait)
    })
}

impl<T> Task<T> {
    /// A channel, unlike `block_on`, may be waited for inside somebody else's runtime.
    pub(super) fn wait(self) -> Result<T> {
        self.0.recv().unwrap_or(Err(S3Error::Thread))
    }
}

impl Object {
    const FOLDER: &str = "data";

    fn named(file_name: &str) -> Option<Self> {
        let id = FileId::of(file_name)?;
        let kinds = [Self::Segment(id), Self::Index(id), Self::Names(id), Self::Log(id)];
        kinds.into_iter().find(|kind| kind.to_string() == format!("{}/{file_name}", Self::FOLDER))
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let folder = Self::FOLDER;
        match self {
            Self::Catalog => f.write_str("catalog"),
            Self::Probe => f.write_str("probe"),
            Self::Segment(id) => write!(f, "{folder}/{}", id.segment_name()),
            Self::Index(id) => write!(f, "{folder}/{}", id.index_name()),
            Self::Names(id) => write!(f, "{folder}/{id}.names"),
            Self::Log(id) => write!(f, "{folder}/{id}.log"),
        }
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.label)
    }
}

/// The client's own `Debug` would show its credentials.
impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Bucket").field(&self.0.label).finish()
    }
}

impl Drop for Client {
    /// A plain drop would panic inside another runtime.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

//! Requests to a bucket, made from blocking code and run on a small runtime.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::runtime::{self, Runtime};

use crate::durable::backend::{Pending, Version};
use crate::durable::fault::{Fault, Result};
use crate::error::PeerText;

/// Where a store lies: a prefix in a bucket, and the client that reaches it.
#[derive(Clone)]
pub struct Bucket(pub(super) Arc<Client>);

pub(super) struct Client {
    objects: Arc<dyn ObjectStore>,
    prefix: Path,
    label: String,
    endpoint: Option<String>,
    /// How often the server has asked for a request to be sent again.
    rebuffs: Arc<AtomicU64>,
    /// Whether the server is known to heed conditions.
    pub(super) probed: AtomicBool,
    /// The spare head, as this process last wrote it.
    pub(super) spare: Mutex<Option<Version>>,
    /// Taken only by `drop`.
    runtime: Option<Runtime>,
}

impl Bucket {
    /// A head is small and is read first, so this is how long a silent server is given.
    const PATIENCE: Duration = Duration::from_secs(20);

    /// A prefix in any object store that has conditional puts, such as the one in memory.
    pub fn new(objects: Arc<dyn ObjectStore>, prefix: Path) -> Result<Self, Fault> {
        let label = format!("{objects}/{prefix}");
        Self::start(objects, prefix, (label, None), Arc::default())
    }

    pub(super) fn start(
        objects: Arc<dyn ObjectStore>,
        prefix: Path,
        (label, endpoint): (String, Option<String>),
        rebuffs: Arc<AtomicU64>,
    ) -> Result<Self> {
        let threads = std::thread::available_parallelism().map_or(1, |count| count.get().min(8));
        let mut runtime = runtime::Builder::new_multi_thread();
        runtime.worker_threads(threads).thread_name("dagsync-s3").enable_all();
        let (runtime, (probed, spare)) =
            (Some(runtime.build().map_err(|_| Fault::Thread)?), Default::default());
        Ok(Self(Arc::new(Client {
            objects,
            prefix,
            label,
            endpoint,
            rebuffs,
            probed,
            spare,
            runtime,
        })))
    }

    /// Starts the request that `make` builds for the object at `path`. It runs to its end even if
    /// nobody waits.
    pub(super) fn spawn<T: Send + 'static, F>(
        &self,
        path: &str,
        make: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Pending<T>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        // A channel, unlike `block_on`, may be waited for inside somebody else's runtime.
        self.send(path, make(self.0.objects.clone(), self.locate(path))).into()
    }

    fn send<T: Send + 'static>(
        &self,
        path: &str,
        request: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> Receiver<Result<T>> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let server = self.0.endpoint.as_ref().map(|endpoint| format!(" at {endpoint}"));
        let (store, object) =
            (self.to_string(), format!("{self}/{path}{}", server.unwrap_or_default()));
        self.0.runtime.as_ref().expect("only `drop` takes the runtime").spawn(async move {
            _ = sender.send(request.await.map_err(|error| explain(store, object, &error)));
        });
        receiver
    }

    /// A whole object that may be replaced, with the version that a conditional put must name.
    pub(super) fn get(&self, path: &str) -> Result<Option<Version>> {
        let (objects, location) = (self.0.objects.clone(), self.locate(path));
        let answer = self.send(path, async move {
            let got = objects.get(&location).await?;
            let tags = [got.meta.e_tag.clone(), got.meta.version.clone()];
            Ok(Version { bytes: got.bytes().await?, tags })
        });
        loop {
            let rebuffs = self.0.rebuffs.load(Ordering::Relaxed);
            match answer.recv_timeout(Self::PATIENCE) {
                Ok(Err(Fault::Missing(_))) => return Ok(None),
                Ok(got) => return got.map(Some),
                Err(_) if self.0.rebuffs.load(Ordering::Relaxed) != rebuffs => {}
                Err(_) => {
                    let cause = PeerText::new("the server does not answer");
                    return Err(Fault::Request { object: format!("{self}/{path}"), cause });
                }
            }
        }
    }

    /// Puts `bytes` if the object is at `over`, or with `None` if there is none. A refusal is `None`.
    pub(super) fn put_if(
        &self,
        path: &str,
        over: Option<&Version>,
        bytes: Bytes,
    ) -> Result<Option<Version>> {
        use object_store::Error::{AlreadyExists, Precondition};
        let mode = over.map_or(PutMode::Create, |over| {
            let [e_tag, version] = over.tags.clone();
            PutMode::Update(UpdateVersion { e_tag, version })
        });
        let request = self.spawn(path, |objects, path| async move {
            match objects.put_opts(&path, bytes.clone().into(), mode.into()).await {
                Ok(put) => Ok(Some(Version { bytes, tags: [put.e_tag, put.version] })),
                Err(AlreadyExists { .. } | Precondition { .. }) => Ok(None),
                Err(error) => Err(error),
            }
        });
        request.wait()
    }

    pub(super) fn locate(&self, path: &str) -> Path {
        self.0.prefix.parts().chain(path.split('/').map(Into::into)).collect()
    }
}

/// Repeats a request that does no harm twice, but that the client does not know to be so.
///
/// MinIO closes a connection on which it has refused a put, and the next request on it is lost.
pub(super) fn insist<T>(request: impl Fn() -> Result<T>) -> Result<T> {
    (0..3).fold(request(), |answer, _| match answer {
        Err(Fault::Request { cause, .. }) if cause != PeerText::new(super::retry::THROTTLED) => {
            request()
        }
        answer => answer,
    })
}

/// Keeps only the code of a server's answer. The rest may echo the request with its token.
fn explain(store: String, object: String, error: &object_store::Error) -> Fault {
    use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};

    let mut root: &dyn std::error::Error = error;
    while let Some(source) = root.source() {
        root = source;
    }
    let text = root.to_string();
    let between = |open, close| Some(text.split_once(open)?.1.split_once(close)?.0);
    let code = between("<Code>", "</Code>").or_else(|| between("status code: ", ":"));
    let cause = PeerText::new(code.unwrap_or(&text));
    match error {
        _ if code == Some("NoSuchBucket") => Fault::NoBucket(store),
        _ if code == Some("InvalidObjectState") => Fault::Archived(object),
        // Some servers say so of a listing with nothing in it.
        _ if code == Some("NoSuchKey") => Fault::Missing(object),
        NotFound { .. } => Fault::Missing(object),
        PermissionDenied { .. } | Unauthenticated { .. } => Fault::Denied { object, code: cause },
        _ => Fault::Request { object, cause },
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

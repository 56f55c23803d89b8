//! A bucket in memory, whose requests a test can count and meddle with.

use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use dagsync::HashFn;
use dagsync::s3::object_store::memory::InMemory;
use dagsync::s3::object_store::path::Path;
use dagsync::s3::object_store::*;
use dagsync::s3::{Bucket, S3Store};
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};

#[derive(Clone, Debug)]
pub struct Call {
    pub verb: &'static str,
    pub path: String,
    /// The bytes that a get returned.
    pub len: u64,
}

impl Call {
    pub fn is_commit(&self) -> bool {
        self.verb == "put" && self.path.ends_with("head")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Served,
    Failed,
    /// It takes effect, and the client hears of a timeout.
    TimedOut,
    /// It takes effect, and the client's own retry is then refused.
    Retried,
    /// It takes effect whatever its condition.
    Unconditional,
    /// It is refused if it names an ETag, even the right one.
    Picky,
}

type Meddler = Arc<dyn Fn(&Call) -> Fate + Send + Sync>;

#[derive(Clone, Default)]
pub struct Mock {
    objects: Arc<InMemory>,
    calls: Arc<Mutex<Vec<Call>>>,
    meddler: Option<Meddler>,
    /// Whether listings make every object a day old.
    aged: bool,
}

impl Mock {
    pub fn bucket(&self) -> Bucket {
        Bucket::new(Arc::new(self.clone()), "store".into()).unwrap()
    }

    /// The store as a fresh process sees it.
    pub fn process(&self) -> S3Store {
        S3Store::open_or_create(self.bucket(), HashFn::SHA2_256).unwrap()
    }

    /// Another way to the same objects, on which `meddler` decides the fate of each request.
    pub fn meddled(&self, meddler: impl Fn(&Call) -> Fate + Send + Sync + 'static) -> Self {
        Self { meddler: Some(Arc::new(meddler)), ..self.clone() }
    }

    /// Another way to the same objects, on which they all seem a day old.
    pub fn a_day_later(&self) -> Self {
        Self { aged: true, ..self.clone() }
    }

    /// A separate bucket that starts with the same objects.
    pub fn fork(&self) -> Self {
        Self { objects: Arc::new(self.objects.fork()), ..Self::default() }
    }

    /// The requests since this was last called.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }

    /// The objects whose names end in `suffix`, the largest first.
    pub fn objects(&self, suffix: &str) -> Vec<ObjectMeta> {
        let mut all: Vec<_> = smol::block_on(self.objects.list(None).try_collect()).unwrap();
        all.retain(|meta| meta.location.as_ref().ends_with(suffix));
        all.sort_by_key(|meta| std::cmp::Reverse(meta.size));
        all
    }

    pub fn read(&self, path: &Path) -> Vec<u8> {
        smol::block_on(async { self.objects.get(path).await?.bytes().await }).unwrap().into()
    }

    pub fn write(&self, path: &Path, bytes: Vec<u8>) {
        smol::block_on(self.objects.put(path, bytes.into())).unwrap();
    }

    pub fn remove(&self, path: &Path) {
        smol::block_on(self.objects.delete(path)).unwrap();
    }

    async fn call<T, F: Future<Output = Result<T>>>(
        &self,
        verb: &'static str,
        path: &Path,
        serve: impl FnOnce(Fate) -> F,
        len: fn(&T) -> u64,
    ) -> Result<T> {
        let call = Call { verb, path: path.to_string(), len: 0 };
        let fate = self.meddler.as_ref().map_or(Fate::Served, |meddler| meddler(&call));
        let failure = || Err(Error::Generic { store: "mock", source: "injected".into() });
        let answer = if fate == Fate::Failed { failure() } else { serve(fate).await };
        self.calls.lock().unwrap().push(Call { len: answer.as_ref().map_or(0, len), ..call });
        match fate {
            Fate::TimedOut => failure(),
            Fate::Retried => Err(Error::Precondition { path: path.to_string(), source: "".into() }),
            _ => answer,
        }
    }
}

#[async_trait]
impl ObjectStore for Mock {
    async fn put_opts(&self, path: &Path, data: PutPayload, opts: PutOptions) -> Result<PutResult> {
        let opts = |fate| match (fate, &opts.mode) {
            (Fate::Unconditional, _) => PutOptions::default(),
            (Fate::Picky, PutMode::Update(_)) => {
                PutMode::Update(UpdateVersion { e_tag: Some("other".into()), version: None }).into()
            }
            _ => opts,
        };
        self.call("put", path, |fate| self.objects.put_opts(path, data, opts(fate)), |_| 0).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        opts: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let start = |_| self.objects.put_multipart_opts(path, opts);
        let upload = self.call("start", path, start, |_| 0).await?;
        Ok(Box::new(Parts { mock: self.clone(), path: path.clone(), upload }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let len = |got: &GetResult| got.range.end - got.range.start;
        self.call("get", path, |_| self.objects.get_opts(path, options), len).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let mock = self.clone();
        let delete = async move {
            let all = |_| mock.objects.delete_stream(paths).try_collect::<Vec<_>>();
            mock.call("delete", &Path::default(), all, |_| 0).await.map(|_| Path::default())
        };
        futures_util::stream::once(delete).boxed()
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        unreachable!("the store lists one folder")
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let list = |_| self.objects.list_with_delimiter(prefix);
        let mut listed = self.call("list", prefix.unwrap(), list, |_| 0).await?;
        let age = std::time::Duration::from_secs(if self.aged { 86_400 } else { 0 });
        listed.objects.iter_mut().for_each(|meta| meta.last_modified -= age);
        Ok(listed)
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("the store copies nothing")
    }
}

#[derive(Debug)]
struct Parts {
    mock: Mock,
    path: Path,
    upload: Box<dyn MultipartUpload>,
}

#[async_trait]
impl MultipartUpload for Parts {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let (mock, path, part) = (self.mock.clone(), self.path.clone(), self.upload.put_part(data));
        Box::pin(async move { mock.call("part", &path, |_| part, |_| 0).await })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.mock.call("complete", &self.path, |_| self.upload.complete(), |_| 0).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.mock.call("abort", &self.path, |_| self.upload.abort(), |_| 0).await
    }
}

impl fmt::Display for Mock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("mock")
    }
}

impl fmt::Debug for Mock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

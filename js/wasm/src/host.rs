//! A store that is written in JavaScript, as one machine sees it.

use std::cell::RefCell;
use std::fmt;

use dagsync::store::Mark;
use dagsync::{
    AsyncStore, Block, Bytes, Cid, HashFn, Holes, Multihash, Name, Rebind, Selection, StoreError,
    StoreResult, Swap, Swapped,
};
use js_sys::{Array, Function, Promise, Reflect};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::value::{FromJs, Invalid, ToJs, array, field, object};

#[wasm_bindgen(raw_module = "../turn.js")]
extern "C" {
    /// Waits, if the page is due a turn.
    pub async fn pause();
}

/// The most keys or blocks in one call, so that none holds up the page.
const GROUP: usize = 256;

pub struct Host {
    store: JsValue,
    hash: HashFn,
    /// The names that the machine's blocks are meant for. A store serves many machines at once, so
    /// it is told with each `put`.
    intent: RefCell<JsValue>,
}

impl Host {
    pub fn new(store: JsValue) -> Result<Self, Invalid> {
        for method in ["has", "get", "put", "names", "bind"] {
            if !field::<JsValue>(&store, method)?.is_function() {
                return Err(Invalid(format!("expected a store, which has the method {method}")));
            }
        }
        let hash = field::<Option<_>>(&store, "hash")?.unwrap_or_default();
        Ok(Self { store, hash, intent: RefCell::new(Array::new().into()) })
    }

    fn method(&self, name: &str) -> Option<Function> {
        field::<JsValue>(&self.store, name).ok()?.dyn_into().ok()
    }

    /// The answer is `undefined` if the store lacks the method.
    async fn invoke(&self, method: &str, arguments: &[&dyn ToJs]) -> StoreResult<JsValue> {
        let Some(function) = self.method(method) else { return Ok(JsValue::UNDEFINED) };
        pause().await;
        let arguments = Array::from_iter(arguments.iter().map(|argument| argument.to_js()));
        let answer = Reflect::apply(&function, &self.store, &arguments).map_err(failure)?;
        JsFuture::from(Promise::resolve(&answer)).await.map_err(failure)
    }

    async fn call<T: FromJs>(&self, method: &str, arguments: &[&dyn ToJs]) -> StoreResult<T> {
        read(method, &self.invoke(method, arguments).await?)
    }

    /// Asks about each of `items`, a group at a time.
    async fn each<I: ToJs, T: FromJs>(&self, method: &str, items: &[I]) -> StoreResult<Vec<T>> {
        let mut answers = Vec::with_capacity(items.len());
        for group in items.chunks(GROUP) {
            let answer: Option<Vec<T>> = self.call(method, &[&group]).await?;
            let absent = || group.iter().map(|_| read(method, &JsValue::UNDEFINED)).collect();
            answers.extend(answer.map_or_else(absent, Ok)?);
        }
        Ok(answers)
    }

    /// Reads an answer that may be long, a group at a time.
    async fn list<T: FromJs>(&self, method: &str) -> StoreResult<Option<Vec<T>>> {
        let Some(items) = self.call::<Option<Vec<JsValue>>>(method, &[]).await? else {
            return Ok(None);
        };
        let mut list = Vec::with_capacity(items.len());
        for group in items.chunks(GROUP) {
            pause().await;
            group.iter().try_for_each(|item| read(method, item).map(|item| list.push(item)))?;
        }
        Ok(Some(list))
    }

    async fn bindings(&self) -> StoreResult<Vec<Binding>> {
        self.list("names")
            .await?
            .ok_or_else(|| StoreError::new("the store's names returned nothing"))
    }

    async fn swap(&self, swaps: JsValue) -> StoreResult<Vec<Swapped>> {
        self.call("bind", &[&swaps]).await
    }
}

impl AsyncStore for Host {
    async fn has(&self, keys: &[Multihash]) -> StoreResult<Vec<bool>> {
        self.each("has", keys).await
    }

    /// Sizes are unknown until blocks are read, so groups start small and follow what is found.
    async fn get(&self, keys: &[Multihash], budget: usize) -> StoreResult<Vec<Option<Bytes>>> {
        let (mut blocks, mut bytes, mut count) = (Vec::new(), 0, 4);
        while blocks.len() < keys.len() && bytes < budget.max(1) {
            let group = &keys[blocks.len()..keys.len().min(blocks.len() + count)];
            let found: Vec<Option<Bytes>> = self.call("get", &[&group]).await?;
            if found.len() != group.len() {
                return Err(StoreError::new("the store's get must answer for every key"));
            }
            bytes += found.iter().flatten().map(Bytes::len).sum::<usize>();
            blocks.extend(found);
            let room = budget.saturating_sub(bytes) / (bytes / blocks.len()).max(1);
            count = (room + 1).min(8 * count).min(GROUP);
        }
        Ok(blocks)
    }

    async fn put(&self, blocks: &[Block]) -> StoreResult<()> {
        let intent = self.intent.borrow().clone();
        for group in blocks.chunks(GROUP) {
            self.invoke("put", &[&group, &intent]).await?;
        }
        Ok(())
    }

    async fn names(&self) -> StoreResult<Vec<(Name, Cid)>> {
        Ok(self.bindings().await?.into_iter().map(|it| (it.name, it.target)).collect())
    }

    async fn bind(&self, swaps: &[Swap]) -> StoreResult<Vec<Swapped>> {
        self.swap(array(swaps.iter().map(|it| swap(it, None, &Holes::default())))).await
    }

    async fn approve(&self, swaps: &[Swap]) -> StoreResult<Vec<Option<String>>> {
        let whole = Holes::default();
        self.each("approve", &Vec::from_iter(swaps.iter().map(|it| swap(it, None, &whole)))).await
    }

    async fn holed(&self) -> StoreResult<Option<Vec<(Name, Cid, Holes)>>> {
        if !field(&self.store, "keepsHoles").unwrap_or(false) {
            return Ok(None);
        }
        let holed = self.bindings().await?.into_iter().filter(|it| !it.holes.is_whole());
        Ok(Some(holed.map(|it| (it.name, it.target, it.holes)).collect()))
    }

    async fn rebind(&self, rebinds: &[Rebind]) -> StoreResult<Vec<Swapped>> {
        self.swap(array(rebinds.iter().map(|it| swap(&it.swap, Some(&it.old), &it.new)))).await
    }

    async fn hash(&self) -> StoreResult<Option<HashFn>> {
        Ok(Some(self.hash))
    }

    async fn intend(&self, names: &[Name]) -> StoreResult<()> {
        self.intent.replace(names.to_js());
        Ok(())
    }

    async fn orphans(&self) -> StoreResult<Vec<Multihash>> {
        Ok(self.list("orphans").await?.unwrap_or_default())
    }

    async fn receipt(&self, names: &[Name], keys: &[Multihash]) -> StoreResult<()> {
        self.call("receipt", &[&names, &keys]).await
    }

    async fn received(&self, scope: &Selection) -> StoreResult<Vec<Multihash>> {
        let receipts: Vec<Receipt> = self.list("receipts").await?.unwrap_or_default();
        let allowed = |receipt: &Receipt| receipt.names.iter().all(|name| scope.matches(name));
        Ok(receipts.into_iter().filter(allowed).flat_map(|receipt| receipt.keys).collect())
    }

    async fn keys(&self) -> StoreResult<Option<Vec<Multihash>>> {
        self.list("keys").await
    }

    async fn discard(&self, keys: &[Multihash]) -> StoreResult<()> {
        match self.method("discard") {
            Some(_) => self.call("discard", &[&keys]).await,
            None => Err(StoreError::new("the store holds a damaged block and cannot discard it")),
        }
    }

    async fn suspects(&self) -> StoreResult<Vec<Name>> {
        Ok(self.list("suspects").await?.unwrap_or_default())
    }

    async fn marks(&self, roots: &[Cid], scope: &Selection) -> StoreResult<Vec<Option<Mark>>> {
        let marks: Vec<Option<Marked>> = self.each("marks", roots).await?;
        let visible = |marked: &Marked| marked.names.iter().any(|name| scope.matches(name));
        Ok(marks.into_iter().map(|marked| Some(Mark(marked.filter(visible)?.clock))).collect())
    }

    async fn newer(&self, keys: &[Multihash], mark: Mark) -> StoreResult<Vec<bool>> {
        let stamps: Vec<Option<u64>> = self.each("stamps", keys).await?;
        Ok(stamps.into_iter().map(|stamp| stamp > Some(mark.0)).collect())
    }
}

fn read<T: FromJs>(method: &str, answer: &JsValue) -> StoreResult<T> {
    let blame = |cause: Invalid| format!("the store's {method} gave a wrong answer: {}", cause.0);
    T::from_js(answer).map_err(|cause| StoreError::new(blame(cause)))
}

fn swap(swap: &Swap, old_holes: Option<&Holes>, holes: &Holes) -> JsValue {
    object(&[
        ("name", &swap.name),
        ("old", &swap.old),
        ("new", &swap.new),
        ("comparesHoles", &old_holes.is_some()),
        ("oldHoles", &old_holes.cloned()),
        ("holes", holes),
        ("mark", &swap.new.and_then(|target| holes.marked(&target))),
    ])
}

impl ToJs for Block {
    fn to_js(&self) -> JsValue {
        object(&[("cid", self.cid()), ("bytes", self.data())])
    }
}

impl FromJs for Swapped {
    fn from_js(value: &JsValue) -> Result<Self, Invalid> {
        Ok(if field(value, "done")? { Self::Done } else { Self::Lost(field(value, "target")?) })
    }
}

macro_rules! records {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {$(
        struct $name { $($field: $type),* }

        impl FromJs for $name {
            fn from_js(value: &JsValue) -> Result<Self, Invalid> {
                Ok(Self { $($field: field(value, stringify!($field))?),* })
            }
        }
    )*};
}

records! {
    Binding { name: Name, target: Cid, holes: Holes }
    Marked { clock: u64, names: Vec<Name> }
    Receipt { names: Vec<Name>, keys: Vec<Multihash> }
}

/// What a store threw, which the caller gets back as the cause.
#[derive(Debug)]
pub struct Thrown(pub JsValue);

impl fmt::Display for Thrown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the store failed")
    }
}

impl std::error::Error for Thrown {}

fn failure(thrown: JsValue) -> StoreError {
    let says = |key, word| field::<String>(&thrown, key).is_ok_and(|text| text == word);
    match says("name", "QuotaExceededError") || says("code", "ENOSPC") {
        true => StoreError::full(Thrown(thrown)),
        false => StoreError::new(Thrown(thrown)),
    }
}

//! Values on their way to and from JavaScript. Whatever comes in is checked.

use std::num::NonZeroU64;

use dagsync::{
    Bytes, Cid, Formats, HashFn, Holes, Multihash, Name, Path, Pattern, Selection, Target,
};
use js_sys::{Array, Object, Reflect, TypeError, Uint8Array};
use wasm_bindgen::prelude::*;

#[wasm_bindgen(module = "multiformats/cid")]
extern "C" {
    #[wasm_bindgen(js_namespace = CID, js_name = decode)]
    fn decode_cid(bytes: Uint8Array) -> JsValue;
}

/// Why a value is not what it should be.
pub struct Invalid(pub String);

impl Invalid {
    pub fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }

    fn expected(what: &str) -> Self {
        Self(format!("expected {what}"))
    }
}

impl From<Invalid> for JsValue {
    fn from(invalid: Invalid) -> Self {
        TypeError::new(&invalid.0).into()
    }
}

pub trait FromJs: Sized {
    fn from_js(value: &JsValue) -> Result<Self, Invalid>;
}

pub trait ToJs {
    fn to_js(&self) -> JsValue;
}

/// Reads a property, which is `undefined` if `object` is no object.
pub fn field<T: FromJs>(object: &JsValue, key: &str) -> Result<T, Invalid> {
    let value = object.is_object().then(|| Reflect::get(object, &key.into()).ok()).flatten();
    T::from_js(&value.unwrap_or_default()).map_err(|cause| Invalid(format!("{key}: {}", cause.0)))
}

pub fn object(fields: &[(&str, &dyn ToJs)]) -> JsValue {
    let object = Object::new();
    for (key, value) in fields {
        _ = Reflect::set(&object, &(*key).into(), &value.to_js());
    }
    object.into()
}

pub fn array(items: impl IntoIterator<Item = JsValue>) -> JsValue {
    Array::from_iter(items).into()
}

macro_rules! from_js {
    ($($type:ty: |$value:pat_param| $body:expr;)*) => {
        $(impl FromJs for $type {
            fn from_js($value: &JsValue) -> Result<Self, Invalid> {
                $body
            }
        })*
    };
}

from_js! {
    (): |_| Ok(());
    JsValue: |value| Ok(value.clone());
    bool: |value| value.as_bool().ok_or_else(|| Invalid::expected("a boolean"));
    String: |value| value.as_string().ok_or_else(|| Invalid::expected("a string"));
    // `Infinity` is the largest.
    u64: |value| match value.as_f64() {
        Some(number) if number >= 0.0 && number == number.trunc() => Ok(number as u64),
        _ => Err(Invalid::expected("a whole number")),
    };
    usize: |value| Ok(u64::from_js(value)?.try_into().unwrap_or(usize::MAX));
    NonZeroU64: |value| Self::new(u64::from_js(value)?).ok_or_else(|| Invalid::expected("1 or more"));
    Bytes: |value| match value.dyn_ref::<Uint8Array>() {
        Some(bytes) => Ok(bytes.to_vec().into()),
        None => Err(Invalid::expected("a Uint8Array")),
    };
    Multihash: |value| {
        Self::from_bytes(&Bytes::from_js(value)?).map_err(|_| Invalid::expected("a multihash"))
    };
    Cid: |value| {
        let bytes = field::<Bytes>(value, "bytes").ok();
        bytes.and_then(|bytes| Self::try_from(&bytes[..]).ok()).ok_or_else(|| Invalid::expected("a CID"))
    };
    Holes: |value| match Option::<Bytes>::from_js(value)? {
        Some(bytes) => Self::take(&mut &bytes[..]).ok_or_else(|| Invalid::expected("a record of holes")),
        None => Ok(Self::default()),
    };
    HashFn: |value| {
        let name = String::from_js(value)?;
        Formats::default().hash(&name).ok_or_else(|| Invalid(format!("\"{name}\" is not supported")))
    };
    Name: |value| String::from_js(value)?.parse().map_err(Invalid::new);
    Pattern: |value| String::from_js(value)?.parse().map_err(Invalid::new);
    Path: |value| String::from_js(value)?.parse().map_err(Invalid::new);
    Selection: |value| match value.is_string() {
        true => Pattern::from_js(value).map(Self::from),
        false => Vec::<Pattern>::from_js(value).map(Self::from_iter),
    };
    Target: |value| match value.as_string() {
        Some(text) => text.parse().map_err(Invalid::new),
        None => Cid::from_js(value).map(Self::Cid).map_err(|_| Invalid::expected("a name or a CID")),
    };
}

impl<T: FromJs> FromJs for Option<T> {
    fn from_js(value: &JsValue) -> Result<Self, Invalid> {
        if value.is_null_or_undefined() { Ok(None) } else { T::from_js(value).map(Some) }
    }
}

impl<T: FromJs> FromJs for Vec<T> {
    fn from_js(value: &JsValue) -> Result<Self, Invalid> {
        let items = value.dyn_ref::<Array>().ok_or_else(|| Invalid::expected("an array"))?;
        items.iter().map(|item| T::from_js(&item)).collect()
    }
}

macro_rules! to_js {
    ($($type:ty: |$value:ident| $body:expr;)*) => {
        $(impl $crate::value::ToJs for $type {
            fn to_js(&self) -> JsValue {
                let $value = self;
                $body
            }
        })*
    };
}
pub(crate) use to_js;

to_js! {
    JsValue: |value| value.clone();
    bool: |value| (*value).into();
    u64: |value| (*value as f64).into();
    &str: |text| (*text).into();
    String: |text| text.into();
    Name: |name| name.as_str().into();
    Bytes: |bytes| Uint8Array::from(&bytes[..]).into();
    Multihash: |key| Uint8Array::from(&key.to_bytes()[..]).into();
    Cid: |cid| decode_cid(cid.to_bytes()[..].into());
    Holes: |holes| {
        let mut bytes = Vec::new();
        holes.put(&mut bytes);
        (!holes.is_whole()).then(|| Bytes::from(bytes)).to_js()
    };
}

impl<T: ToJs> ToJs for Option<T> {
    fn to_js(&self) -> JsValue {
        self.as_ref().map_or(JsValue::UNDEFINED, T::to_js)
    }
}

impl<T: ToJs> ToJs for &[T] {
    fn to_js(&self) -> JsValue {
        array(self.iter().map(T::to_js))
    }
}

impl<T: ToJs> ToJs for Vec<T> {
    fn to_js(&self) -> JsValue {
        self.as_slice().to_js()
    }
}

//! From an `s3://` address and the `AWS_*` settings to a client.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::path::Path;
use object_store::signer::Url;
use object_store::{BackoffConfig, ClientConfigKey, RetryConfig};

use super::client::Bucket;
use super::retry::Connector;
use crate::durable::fault::{Fault, Result};
use crate::error::PeerText;

impl Bucket {
    /// The place that `url`, an `s3://BUCKET/PREFIX`, names under the process's `AWS_*` variables.
    pub fn from_env(url: &str) -> Result<Self, Fault> {
        let text = |(key, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((key.into_string().ok()?, value.into_string().ok()?))
        };
        Self::with_settings(url, std::env::vars_os().filter_map(text))
    }

    /// Like [`from_env`](Self::from_env), with `settings` in place of the environment.
    ///
    /// With no credentials among them, requests ask the instance's metadata service for some.
    pub fn with_settings(
        url: &str,
        settings: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>,
    ) -> Result<Self, Fault> {
        let (bucket, prefix) = split(url)?;
        // The library's own limits let a closed port take a minute, and a slow uplink time out.
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..Default::default() };
        let retry = RetryConfig { backoff, max_retries: 6, ..RetryConfig::default() };
        let rebuffs = Arc::default();
        let mut builder = AmazonS3Builder::new()
            .with_http_connector(Connector(Arc::clone(&rebuffs)))
            .with_retry(retry)
            .with_config(Key::Client(ClientConfigKey::Timeout), "120s");

        let (mut endpoint, mut s3_endpoint) = (None, None);
        for (name, value) in settings {
            let (name, value) = (name.as_ref(), value.into());
            let Ok(key) = name.to_ascii_lowercase().parse() else { continue };
            if !name.starts_with("AWS_") || value.is_empty() {
                continue;
            }
            check(key, &value).map_err(|fault| unusable(&format!("{name} {fault}")))?;
            match key {
                Key::Endpoint => endpoint = Some(value.clone()),
                Key::S3Endpoint => s3_endpoint = Some(value.clone()),
                _ => {}
            }
            builder = builder.with_config(key, value);
        }
        let endpoint = s3_endpoint.or(endpoint);
        if endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http://")) {
            builder = builder.with_allow_http(true);
        }
        let client = builder.with_bucket_name(bucket).build();
        let client = client.map_err(|error| unusable(&error.to_string()))?;
        let label = format!("s3://{bucket}/{prefix}").trim_end_matches('/').to_owned();
        Self::start(Arc::new(client), prefix, (label, endpoint), rebuffs)
    }
}

fn split(url: &str) -> Result<(&str, Path)> {
    let rest = url.strip_prefix("s3://").ok_or(Fault::Address("it has another scheme"))?;
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) || !is_word(bucket) {
        return Err(Fault::Address("a bucket's name is letters, digits, dots and dashes"));
    }
    let fault = Fault::Address("its prefix has an empty part, `.`, `..` or a control character");
    Ok((bucket, Path::parse(prefix).map_err(|_| fault)?))
}

/// The client panics on a value that does not fit in a header or a URL.
fn check(key: Key, value: &str) -> Result<(), &'static str> {
    let printable = value.bytes().all(|byte| byte.is_ascii_graphic());
    match key {
        Key::AccessKeyId | Key::SecretAccessKey | Key::Token if !printable => {
            Err("holds a space, a line break or a character beyond ASCII")
        }
        Key::Region | Key::DefaultRegion if !is_word(value) => Err("is not the name of a region"),
        Key::Endpoint | Key::S3Endpoint => {
            let plain = printable && !value.contains(|c| "@?#\"<>\\^`{|}".contains(c));
            let web = value.starts_with("http://") || value.starts_with("https://");
            let usable = plain && web && Url::parse(value).is_ok();
            usable.then_some(()).ok_or("is not of the form http[s]://HOST[:PORT]")
        }
        _ => Ok(()),
    }
}

fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

fn unusable(cause: &str) -> Fault {
    Fault::Settings(PeerText::new(cause))
}

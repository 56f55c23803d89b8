//! What machines end in, as plain JavaScript objects.

use dagsync::job::Imported;
use dagsync::{Change, Cid, Error, Progress, Report, Revision, Stage, Status};
use js_sys::Map;
use wasm_bindgen::JsValue;

use crate::host::Thrown;
use crate::value::{object, to_js};

to_js! {
    Progress: |progress| object(&[
        ("stage", &stage(progress.stage)),
        ("blocks", &progress.blocks),
        ("bytes", &progress.bytes),
        ("read", &progress.read),
        ("written", &progress.written),
    ]);
    Change: |change| object(&[
        ("name", &change.name),
        ("old", &change.old),
        ("new", &change.new),
        ("status", &change.status.as_str()),
        ("ok", &change.status.is_ok()),
        ("conflict", &conflict(change.status)),
        ("reason", &change.reason.as_ref().map(ToString::to_string)),
    ]);
    Report: |report| {
        let advertised = Map::new();
        for (name, target) in &report.advertised {
            advertised.set(&name.to_js(), &target.to_js());
        }
        object(&[
            ("ok", &report.is_ok()),
            ("changes", &report.changes),
            ("advertised", &JsValue::from(advertised)),
            ("missing", &report.missing),
            ("progress", &report.progress),
        ])
    };
    Imported: |imported| object(&[
        ("ok", &imported.changes.iter().all(|change| change.status.is_ok())),
        ("changes", &imported.changes),
        ("roots", &imported.roots),
        ("progress", &imported.progress),
    ]);
    Error: |error| {
        let (code, remote) = match error {
            Error::Peer { code, .. } => (code.as_str(), true),
            _ => (error.code().map_or("CUT", |code| code.as_str()), false),
        };
        let cause = match error {
            Error::Store(error) => error.downcast_ref().map(|Thrown(cause)| cause.clone()),
            _ => None,
        };
        object(&[("code", &code), ("remote", &remote), ("message", &error.to_string()), ("cause", &cause)])
    };
}

impl crate::value::ToJs for (Cid, Revision) {
    fn to_js(&self) -> JsValue {
        let (cid, revision) = self;
        object(&[
            ("cid", cid),
            ("root", &revision.root),
            ("prev", &revision.prev),
            ("merged", &revision.merged),
            ("message", &revision.msg),
            ("time", &revision.time),
        ])
    }
}

fn stage(stage: Stage) -> &'static str {
    match stage {
        Stage::Handshake => "handshake",
        Stage::Negotiating => "negotiating",
        Stage::Transferring => "transferring",
        Stage::Checking => "checking",
        Stage::Binding => "binding",
        Stage::Waiting => "waiting",
        _ => "advertising",
    }
}

fn conflict(status: Status) -> Option<&'static str> {
    let Status::Conflict(conflict) = status else { return None };
    Some(conflict.reason().unwrap_or("unknown"))
}

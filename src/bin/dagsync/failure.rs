//! Errors as people see them: one sentence with the cause and, where there is one, the remedy.

use std::fmt::Display;
use std::process::ExitCode;

use dagsync::durable::Fault;
use dagsync::error::Denied;
use dagsync::{Code, Error, StoreError};
use serde_json::{Value, json};

use crate::ui::Ui;
use crate::{Exit, Outcome};

pub(crate) struct Failure {
    message: String,
    /// A protocol code, `CUT`, `USAGE` or `FAILED`.
    code: &'static str,
    passing: bool,
}

impl Failure {
    pub(crate) fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), code: "FAILED", passing: false }
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self { code: "USAGE", ..Self::new(message) }
    }

    pub(crate) fn not_found(self) -> Self {
        Self { code: Code::NotFound.as_str(), ..self }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.code == Code::NotFound.as_str()
    }

    /// Whether it may pass by itself, as a lost connection or a full server does.
    pub(crate) fn is_passing(&self) -> bool {
        self.passing
    }

    pub(crate) fn passing(self, passing: bool) -> Self {
        Self { passing, ..self }
    }

    /// Says that it has happened, for a command that goes on.
    pub(crate) fn warn(&self, ui: &Ui) {
        ui.notice(format_args!("warning: {}", self.message));
    }

    /// Says what the failure is about.
    pub(crate) fn about(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// Puts a better account of the cause in place of this one.
    pub(crate) fn reworded(self, message: impl Display) -> Self {
        Self { message: message.to_string(), ..self }
    }

    /// Adds what to do about it.
    pub(crate) fn hint(self, remedy: impl Display) -> Self {
        Self { message: format!("{}; {remedy}", self.message), ..self }
    }

    /// Adds `failure` to the JSON of a command that did part of its work.
    pub(crate) fn attach(failure: Option<&Self>, mut document: Value) -> Value {
        if let Some(Self { code, message, .. }) = failure {
            document["error"] = json!({ "code": code, "message": message });
        }
        document
    }

    /// Ends a command whose JSON, if any, has this failure [attached](Self::attach).
    pub(crate) fn conclude(self, ui: &Ui) -> Outcome {
        if ui.json { Ok(Exit::Failed) } else { Err(self) }
    }

    pub(crate) fn report(self, ui: &Ui) -> ExitCode {
        ui.error(&self.message, Self::attach(Some(&self), json!({})));
        ExitCode::from(if self.code == "USAGE" { 2 } else { 1 })
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Store(error) => return error.clone().into(),
            Error::Peer { code, .. } => code.as_str(),
            other => other.code().map_or("CUT", Code::as_str),
        };
        let passing = error.is_retryable()
            || matches!(error, Error::Peer { code: Code::Limit | Code::Internal, .. });
        let failure = Self { message: error.to_string(), code, passing };
        match error {
            Error::Damaged(_) => failure.hint("`dagsync pull REMOTE --repair` mends it"),
            Error::DamagedHistory { name, .. } => {
                let name = crate::ui::quoted(name);
                failure.hint(format_args!(
                    "mend it with `dagsync pull REMOTE {name} --repair`, or start a new history \
                     under another name or after `dagsync rm {name}`"
                ))
            }
            Error::Denied(Denied::Holed(_)) => {
                failure.hint("pass --partial to export what there is")
            }
            Error::NotFound(dagsync::error::NotFound::Thin(_)) => failure
                .hint("`dagsync pull REMOTE NAME --depth all` fetches it from a store that has it"),
            Error::Denied(Denied::EmptyMirror(_)) => {
                failure.hint("pass --allow-empty if you mean it")
            }
            Error::Peer { code: Code::Denied, message } => {
                let remedies = [
                    (
                        Denied::Push,
                        "it needs `dagsync serve --allow push`, or a token that allows it",
                    ),
                    (Denied::NoToken, "set $DAGSYNC_TOKEN"),
                    (Denied::Token, "check $DAGSYNC_TOKEN"),
                    (Denied::NeedlessToken, "unset $DAGSYNC_TOKEN, or serve with --tokens"),
                ];
                let fitting = remedies.iter().filter(|(it, _)| it.to_string() == message.as_str());
                fitting.fold(failure, |failure, (_, remedy)| failure.hint(remedy))
            }
            _ => failure,
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        let failure =
            Self { message: error.to_string(), code: Code::Internal.as_str(), passing: false };
        match error.downcast_ref() {
            Some(Fault::NoStore(place)) if place.starts_with("http") => failure.not_found().hint(
                "give the address of the directory that holds `head`, which a store of format 1 gets at its next write",
            ),
            Some(Fault::Damaged(file, _)) if file.starts_with("http") => failure,
            _ if crate::stores::is_absent(&error) => {
                failure.not_found().hint("check the path, or create one with `dagsync init`")
            }
            Some(Fault::LostCatalog(_) | Fault::Damaged(..) | Fault::Missing(_)) => {
                failure.hint("`dagsync --store STORE verify --reindex` rebuilds it from the segments")
            }
            Some(Fault::Overtaken(_) | Fault::Collected(_) | Fault::Contended(_) | Fault::LostSegment(_)) => {
                failure.hint("run the command again").passing(true)
            }
            Some(Fault::Request { .. }) => failure.passing(true),
            Some(Fault::OlderInUse(_)) => failure.hint("stop that process, and replace its binary"),
            Some(Fault::NewerFormat(..)) => failure.hint("upgrade dagsync"),
            _ if error.is_full() => {
                failure.hint("`dagsync --store STORE gc --now` frees what unfinished transfers left there, and empties its reflog")
            }
            _ => failure,
        }
    }
}

impl From<Fault> for Failure {
    fn from(error: Fault) -> Self {
        StoreError::from(error).into()
    }
}

/// Says what was being done when a call to the system failed.
pub(crate) trait Doing<T> {
    fn doing(self, what: impl Display) -> Result<T, Failure>;
}

impl<T> Doing<T> for std::io::Result<T> {
    fn doing(self, what: impl Display) -> Result<T, Failure> {
        self.map_err(|error| Failure::new(error).about(format_args!("cannot {what}")))
    }
}

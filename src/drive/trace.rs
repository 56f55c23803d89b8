//! Spans and events for `tracing`, which vanish without that feature.

#![cfg_attr(not(feature = "tracing"), allow(unused_variables))]

use crate::error::Error;
use crate::machine::{Machine, Progress};
use crate::store::Request;

/// One `dagsync` span for a run, holding one `stage` span at a time.
pub(super) struct Trace {
    #[cfg(feature = "tracing")]
    run: tracing::Span,
    #[cfg(feature = "tracing")]
    stage: Option<(crate::Stage, tracing::Span)>,
}

impl Trace {
    pub(super) fn new() -> Self {
        Self {
            #[cfg(feature = "tracing")]
            run: tracing::info_span!("dagsync"),
            #[cfg(feature = "tracing")]
            stage: None,
        }
    }

    pub(super) fn enter(&self) -> impl Sized + use<> {
        #[cfg(feature = "tracing")]
        return self.run.clone().entered();
        #[cfg(not(feature = "tracing"))]
        return core::marker::PhantomData::<()>;
    }

    pub(super) fn stage<T>(&mut self, machine: &Machine<T>) {
        #[cfg(feature = "tracing")]
        self.stage_span(machine.progress().stage);
    }

    pub(super) fn request<T>(&mut self, request: &Request, machine: &Machine<T>) {
        #[cfg(feature = "tracing")]
        self.stage_span(machine.progress().stage)
            .in_scope(|| tracing::trace!(kind = request.kind(), "store request"));
    }

    pub(super) fn finish(&self, error: Option<&Error>, progress: &Progress) {
        let Progress { blocks, bytes, .. } = progress;
        #[cfg(feature = "tracing")]
        match error {
            Some(error) => tracing::info!(%error, blocks, bytes, "failed"),
            None => tracing::info!(blocks, bytes, "finished"),
        }
    }

    #[cfg(feature = "tracing")]
    fn stage_span(&mut self, stage: crate::Stage) -> &tracing::Span {
        self.stage.take_if(|(current, _)| *current != stage);
        let open = || (stage, tracing::debug_span!(parent: &self.run, "stage", ?stage));
        &self.stage.get_or_insert_with(open).1
    }
}

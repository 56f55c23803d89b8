//! Spans and events for `tracing`, which vanish without that feature.

#![cfg_attr(not(feature = "tracing"), allow(unused_variables))]

use crate::error::Error;
use crate::machine::Progress;
use crate::store::Request;

/// One `dagsync` span for a run, holding one `stage` span at a time.
pub(super) struct Trace {
    #[cfg(feature = "tracing")]
    run: tracing::Span,
    #[cfg(feature = "tracing")]
    stage: tracing::Span,
}

impl Trace {
    pub(super) fn new() -> Self {
        Self {
            #[cfg(feature = "tracing")]
            run: tracing::info_span!("dagsync"),
            #[cfg(feature = "tracing")]
            stage: tracing::Span::none(),
        }
    }

    pub(super) fn enter(&self) -> impl Sized + use<> {
        #[cfg(feature = "tracing")]
        return self.run.clone().entered();
        #[cfg(not(feature = "tracing"))]
        return core::marker::PhantomData::<()>;
    }

    pub(super) fn progress(&mut self, before: &Progress, now: &Progress) {
        #[cfg(feature = "tracing")]
        if now.stage != before.stage || self.stage.is_none() {
            self.stage = tracing::debug_span!(parent: &self.run, "stage", stage = ?now.stage);
        }
    }

    pub(super) fn request(&self, request: &Request) {
        #[cfg(feature = "tracing")]
        self.stage.in_scope(|| tracing::trace!(kind = request.kind(), "store request"));
    }

    pub(super) fn finish(&self, error: Option<&Error>) {
        #[cfg(feature = "tracing")]
        match error {
            Some(error) => tracing::info!(%error, "failed"),
            None => tracing::info!("finished"),
        }
    }
}

//! A commit in the making.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashSet;

use super::table;
use super::view::View;
use crate::durable::backend::Kind;
use crate::durable::encoding::seal;
use crate::durable::fault::{Fault, Result};
use crate::durable::stage::Staging;

/// The next view, with the clock of its own commit, and the new files that it names.
pub(crate) struct NextView {
    view: View,
    pub(super) stages: Vec<Arc<Staging>>,
    /// Whether to write all records afresh, even if nothing has changed.
    pub(crate) compact: bool,
}

impl NextView {
    /// Once the records in the head are longer than this, they go into a table.
    const MAX_RECENT: u64 = 24 << 10;

    pub(super) fn new(base: &View) -> Self {
        let mut view = base.clone();
        view.head.clock += 1;
        Self { view, stages: Vec::new(), compact: false }
    }

    /// A stage for files that only this commit needs.
    pub(crate) fn new_stage(&mut self) -> Result<Arc<Staging>> {
        let stage = Staging::new(&self.backend, self.head.epoch, None)?;
        self.stages.push(stage.clone());
        Ok(stage)
    }

    /// Lets the commit name the files of `stages`.
    pub(crate) fn take_in<'a>(
        &mut self,
        stages: impl IntoIterator<Item = &'a Arc<Staging>>,
    ) -> Result<()> {
        let mut exposed = HashSet::new();
        for stage in stages {
            // With no claim on them, a collection may have taken them for strays.
            if stage.claim().is_none() && stage.epoch != self.head.epoch {
                exposed.extend(stage.files());
            }
            self.stages.push(stage.clone());
        }
        if !exposed.is_empty() {
            for listed in self.backend.list()? {
                if exposed.contains(&listed.file) && !self.is_condemned(listed.file)? {
                    exposed.remove(&listed.file);
                }
            }
        }
        if exposed.is_empty() { Ok(()) } else { Err(Fault::Collected(self.backend.to_string())) }
    }

    pub(super) fn changes(&mut self, base: &View) -> bool {
        self.head.clock -= 1;
        let changes = self.compact || self.head != base.head;
        self.head.clock += 1;
        changes
    }

    /// The bytes of the new head.
    pub(super) fn seal(&mut self) -> Result<Bytes> {
        self.head.sign();
        let records = self.head.recent.iter();
        let len = records.map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len) + 3);
        let len = len.sum::<usize>() as u64;
        if self.compact || len > Self::MAX_RECENT {
            // On a full disk the head takes them a while longer.
            self.fold(len).or_else(|fault| {
                if fault.is_full() && !self.compact { Ok(()) } else { Err(fault) }
            })?;
        }
        Ok(seal(&self.head))
    }

    /// Moves the recent records into a table, along with the newest tables, so that each that stays
    /// is at least twice as long as the next.
    fn fold(&mut self, mut len: u64) -> Result<()> {
        let mut kept = self.head.tables.len();
        while let Some(table) = self.head.tables[..kept].last()
            && (self.compact || table.len < 2 * len)
        {
            (kept, len) = (kept - 1, len + table.len);
        }
        let records =
            || Ok(self.merged(kept, &[], &[])?.filter(|(_, value)| kept > 0 || value.is_some()));
        let stage = Staging::new(&self.backend, self.head.epoch, None)?;
        let (listing, bytes) = table::encode(stage.id, Result::<_>::Ok(records()?)?);
        let is_small = listing.len <= Self::MAX_RECENT / 2;
        let recent = if is_small {
            records()?.map(|(key, value)| (key.to_vec(), value.map(Vec::from))).collect()
        } else {
            let write = |kind| {
                let mut sink = stage.create(kind)?;
                sink.write(vec![bytes.clone()]).map(|()| (kind, sink))
            };
            stage.finish(vec![write(Kind::Table)?, write(Kind::Twin)?])?;
            Default::default()
        };
        self.stages.push(stage);
        self.head.recent = recent;
        self.head.tables.truncate(kept);
        self.head.tables.extend((!is_small).then_some(listing));
        Ok(())
    }

    pub(super) fn into_view(self) -> View {
        self.view
    }
}

impl Deref for NextView {
    type Target = View;

    fn deref(&self) -> &View {
        &self.view
    }
}

impl DerefMut for NextView {
    fn deref_mut(&mut self) -> &mut View {
        &mut self.view
    }
}

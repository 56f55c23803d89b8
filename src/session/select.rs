//! The names that a pull client asks to have advertised, as entries of its `hello`.

use alloc::{format, string::String, vec::Vec};

use super::Pull;
use crate::error::{Error, Malformed};
use crate::format::{Pattern, Selection, Target};

const ENTRY: &str = "select=";
/// What the entries may take of the 1 KiB that a `hello` stays under.
const ROOM: usize = 768;

/// The remote names that `options` can make use of. A CID may lie under any of them.
pub(super) fn of_pull(options: &Pull) -> Selection {
    let mut patterns = options.select.patterns().to_vec();
    patterns.extend(options.renamed.iter().map(|(remote, _)| remote.clone()));
    for start in options.fetch.iter().flat_map(|fetch| fetch.target.starts()) {
        let Target::Name(name) = start else { return Selection::all() };
        patterns.push(name.into());
    }
    patterns.into_iter().collect()
}

/// The entries for `selection`, which is widened until they fit. None asks for every name.
pub(super) fn entries(selection: &Selection) -> Vec<String> {
    let fits = |selection: &Selection| {
        let size = |pattern: &Pattern| 3 + ENTRY.len() + pattern.as_str().len();
        selection.patterns().iter().map(size).sum::<usize>() <= ROOM
    };
    let mut wide = selection.widened(255);
    while !fits(&wide) {
        let longest = wide.patterns().iter().map(|it| it.as_str().trim_end_matches('*').len());
        wide = wide.widened(longest.max().unwrap_or(0).saturating_sub(1));
    }
    let patterns = wide.patterns().iter().filter(|_| !wide.is_all());
    patterns.map(|pattern| format!("{ENTRY}{pattern}")).collect()
}

/// The selection in `caps`, if there is one.
pub(super) fn parse(caps: &[String]) -> Result<Option<Selection>, Error> {
    let patterns = caps.iter().filter_map(|entry| entry.strip_prefix(ENTRY));
    let selection = Selection::parse(patterns).map_err(|_| Malformed("a pattern is invalid"))?;
    Ok(Some(selection).filter(|selection| !selection.patterns().is_empty()))
}

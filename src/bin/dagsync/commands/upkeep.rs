//! `init`, `verify` and `gc`.

use std::io;
use std::time::Duration;

use dagsync::durable::{self, Collected};
use dagsync::error::Escaped;
use dagsync::files::{self, Damage};
use dagsync::{Error, HashFn, Name, blocking, job};
use indicatif::HumanBytes;
use serde_json::json;

use crate::failure::Failure;
use crate::{Context, Exit, Outcome, args, tuning, ui};

#[derive(clap::Args)]
pub(crate) struct Init {
    /// sha2-256 (the default), sha2-512, blake3 or blake2b-256
    #[arg(long, value_parser = args::hash)]
    hash: Option<HashFn>,
    /// How the store writes segments from now on: off, or a zstd level from 1 to 22 [default: 2]
    #[arg(long, value_name = "off|LEVEL", value_parser = level)]
    compress: Option<Level>,
}

#[derive(Clone, Copy)]
struct Level(Option<u8>);

fn level(text: &str) -> Result<Level, &'static str> {
    match text.parse() {
        Ok(level @ 1..=22) => Ok(Level(Some(level))),
        _ if text == "off" => Ok(Level(None)),
        _ => Err("expected off, or a level from 1 to 22"),
    }
}

impl Init {
    pub(crate) fn run(self, Context { store, ui }: &Context) -> Outcome {
        let created = store.find()?.is_none();
        let opened = store.open_or_create(self.hash.unwrap_or_default())?;
        let hash = opened.hash()?.unwrap_or_default();
        if self.hash.is_some_and(|wanted| wanted != hash) {
            return Err(Failure::new(format_args!(
                "there is a store at {store} already, and it uses {hash}"
            )));
        }
        self.compress.into_iter().try_for_each(|Level(level)| opened.set_compression(level))?;
        let level = opened.compression()?;
        let setting = self.compress.map_or(String::new(), |_| match level {
            Some(level) => format!(", which compresses at level {level}"),
            None => ", which does not compress".into(),
        });
        let verb = if created { "created" } else { "there is already" };
        ui.summary(
            || json!({ "store": store.to_string(), "hash": hash.name(), "created": created, "compress": level }),
            |out| writeln!(out, "{verb} a {hash} store at {store}{setting}"),
        )?;
        Ok(Exit::Done)
    }
}

#[derive(clap::Args)]
pub(crate) struct Verify {
    /// First rebuild the indexes, and whatever is lost of the catalog, from the segments
    #[arg(long)]
    reindex: bool,
}

impl Verify {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let recovered = if self.reindex { context.store.recover()?.names } else { Vec::new() };
        verify(context, &Vec::from_iter(recovered.into_iter().map(|(name, _)| name)))
    }
}

fn verify(Context { store, ui }: &Context, recovered: &[Name]) -> Outcome {
    let store = store.open()?;
    let mended = store.audit()?;
    if !ui.json {
        recovered
            .iter()
            .for_each(|name| ui.notice(format_args!("bound {}", Escaped(name.as_str()))));
        mended.iter().for_each(|file| ui.notice(format_args!("mended {file} from its other copy")));
    }
    let found = blocking::run_with(
        &mut job::verify(tuning::config()),
        io::empty(),
        &store,
        ui.progress(None),
    )?;
    let (blocks, bytes) = (found.progress.checked_blocks, found.progress.checked_bytes);
    let (damaged, missing, affected) = (&found.damaged, &found.missing, &found.affected);
    let bad = [&damaged[..], missing].concat();
    let paths =
        if affected.is_empty() { Vec::new() } else { files::damage(&store, affected, &bad)? };
    let paths = paths.iter().map(|Damage { name, back, path, .. }| {
        let target = if *back == 0 { name.to_string() } else { format!("{name}~{back}") };
        (target, format!("/{}", ui::text(path.as_os_str().as_encoded_bytes())))
    });
    let paths: Vec<_> = paths.collect();
    let document = || {
        let paths = paths.iter().map(|(target, path)| json!({ "target": target, "path": path }));
        json!({
            "paths": paths.collect::<Vec<_>>(),
            "holes": found.holes.iter().map(|(name, holes)| (name.to_string(), super::holes::json(holes))).collect::<serde_json::Map<_, _>>(),
            "ok": found.is_ok(), "blocks": blocks, "bytes": bytes, "names": found.names,
            "damaged": ui::texts(damaged), "missing": ui::texts(missing), "affected": ui::texts(affected),
            "recovered": ui::texts(recovered), "mended": mended,
        })
    };
    if found.is_ok() {
        let names = ui::count(found.names as u64, "name");
        ui.summary(document, |out| {
            for (name, holes) in &found.holes {
                writeln!(out, "{} is {}", Escaped(name.as_str()), super::holes::describe(holes))?;
            }
            writeln!(out, "verified {} and {names}", ui::amount(blocks, bytes))
        })?;
        return Ok(Exit::Done);
    }
    ui.listing(document, |out| {
        damaged.iter().try_for_each(|cid| writeln!(out, "damaged\t{cid}"))?;
        missing.iter().try_for_each(|cid| writeln!(out, "missing\t{cid}"))?;
        affected
            .iter()
            .try_for_each(|name| writeln!(out, "affected\t{}", Escaped(name.as_str())))?;
        paths.iter().try_for_each(|(target, path)| {
            writeln!(out, "path\t{}\t{}", Escaped(target), Escaped(path))
        })
    })?;
    if !ui.json {
        let bad = ui::count((damaged.len() + missing.len()) as u64, "bad block");
        ui.notice(match affected.is_empty() {
            true => format!("error: found {bad} that no name reaches; `dagsync gc` removes such blocks"),
            false => format!("error: found {bad}; `dagsync pull REMOTE --repair` mends the store from a good copy, and `dagsync verify --reindex` finds a segment that has been put back"),
        });
    }
    Ok(Exit::Failed)
}

#[derive(clap::Args)]
pub(crate) struct Gc {
    /// Keep only what names reach, which also empties the reflog
    #[arg(long)]
    now: bool,
    /// How long orphans and former targets stay [default: 14d]
    #[arg(long, value_name = "TIME", conflicts_with = "now", value_parser = grace)]
    grace: Option<Duration>,
}

/// Somebody who means 30 days must not get 30 seconds.
pub(super) fn grace(text: &str) -> Result<Duration, &'static str> {
    match text.parse::<u32>() {
        Ok(1..) => Err("give the time a unit, as in 30d or 12h"),
        _ => args::duration(text),
    }
}

impl Gc {
    pub(crate) fn run(self, Context { store, ui }: &Context) -> Outcome {
        let mut options = if self.now { durable::Gc::now() } else { durable::Gc::default() };
        options.grace = self.grace.unwrap_or(options.grace);
        let Collected {
            kept_blocks,
            removed_blocks,
            freed_bytes,
            deferred_bytes,
            stranded_bytes,
            ..
        } = store.open()?.gc(&options).map_err(|error| match error {
            Error::Incomplete { .. } => {
                Failure::from(error).about("nothing was deleted").hint("`dagsync verify` says more")
            }
            Error::Store(_) => error.into(),
            _ => Failure::from(error).about("nothing was deleted"),
        })?;
        let (removed, kept) = (ui::count(removed_blocks, "block"), ui::count(kept_blocks, "block"));
        ui.summary(
            || {
                json!({
                    "kept_blocks": kept_blocks, "removed_blocks": removed_blocks, "freed_bytes": freed_bytes,
                    "deferred_bytes": deferred_bytes, "stranded_bytes": stranded_bytes,
                })
            },
            |out| {
                writeln!(out, "removed {removed}, freed {}, and kept {kept}", HumanBytes(freed_bytes))?;
                let rest = [
                    (deferred_bytes, "will be deleted when the running sessions end"),
                    (stranded_bytes, "of garbage stays, since the disk has no room to copy what lies beside it"),
                ];
                let mut rest = rest.into_iter().filter(|&(bytes, _)| bytes > 0);
                rest.try_for_each(|(bytes, fate)| writeln!(out, "{} {fate}", HumanBytes(bytes)))
            },
        )?;
        Ok(Exit::Done)
    }
}

//! Making each machine from the caller's options.

use dagsync::job::{self, Commit, Export, Import};
use dagsync::{
    Block, Capability, Cid, Compression, Config, Filter, Formats, Mirror, Name, Policy, Pull, Push,
    Selection, Session, Target,
};
use wasm_bindgen::prelude::*;

use crate::host::pause;
use crate::machine::Machine;
use crate::value::{FromJs, Invalid, field};

type Started = Result<Machine, Invalid>;

#[wasm_bindgen]
pub fn pull(store: JsValue, options: &JsValue) -> Started {
    Machine::session(Session::pull(pull_options(options)?), store)
}

#[wasm_bindgen]
pub fn watch(store: JsValue, options: &JsValue) -> Started {
    Machine::session(Session::watch(pull_options(options)?), store)
}

#[wasm_bindgen]
pub fn push(store: JsValue, options: &JsValue) -> Started {
    let push = Push::names(or(options, "select", Selection::all())?)
        .force(force(options)?)
        .mirror(mirror(options)?)
        .repair(flag(options, "repair")?)
        .partial(flag(options, "partial")?)
        .config(config(options)?);
    Machine::session(Session::push(push), store)
}

#[wasm_bindgen]
pub fn serve(store: JsValue, options: &JsValue) -> Started {
    let mut policy = Policy::default().expose(or(options, "expose", Selection::all())?);
    for word in or(options, "allow", Vec::<String>::new())? {
        policy = match &*word {
            "push" => policy.push(true),
            "force" => policy.force(true),
            "delete" => policy.delete(true),
            "partial" => policy.partial(true),
            _ => return Err(unknown("allow", &word)),
        };
    }
    Machine::session(Session::serve(policy.config(config(options)?)), store)
}

/// It hashes the caller's blocks, which may take more than one turn.
#[wasm_bindgen]
pub async fn commit(store: JsValue, options: JsValue) -> Started {
    let options = &options;
    let (name, root, base) =
        (field(options, "name")?, field(options, "root")?, field(options, "base")?);
    let details = Commit { msg: field(options, "message")?, time: field(options, "time")? };
    let (config, mut blocks) = (config(options)?, Vec::new());
    for block in or(options, "blocks", Vec::<JsValue>::new())? {
        pause().await;
        blocks.push(
            verified(&block, &config.formats).map_err(|e| Invalid(format!("blocks: {}", e.0)))?,
        );
    }
    let job = match (base, field(options, "merged")?) {
        (_, None) => job::commit_on(name, base, root, blocks, details, config),
        (Some(base), Some(merged)) => {
            job::commit_merge(name, [base, merged], root, blocks, details, config)
        }
        (None, Some(_)) => return Err(Invalid::new("merged: a merge needs a base as well")),
    };
    Machine::job(job, store)
}

#[wasm_bindgen]
pub fn bind(store: JsValue, options: &JsValue) -> Started {
    let (name, target) = (field(options, "name")?, field(options, "target")?);
    Machine::job(job::bind(name, target, flag(options, "force")?, config(options)?), store)
}

#[wasm_bindgen]
pub fn remove(store: JsValue, options: &JsValue) -> Started {
    Machine::job(job::remove(vec![field(options, "name")?], config(options)?), store)
}

#[wasm_bindgen]
pub fn log(store: JsValue, options: &JsValue) -> Started {
    let max = or(options, "max", usize::MAX)?;
    Machine::job(job::log(field(options, "target")?, max, config(options)?), store)
}

#[wasm_bindgen(js_name = mergeBases)]
pub fn merge_bases(store: JsValue, options: &JsValue) -> Started {
    let (ours, theirs) = (field(options, "ours")?, field(options, "theirs")?);
    Machine::job(job::merge_bases(ours, theirs, config(options)?), store)
}

#[wasm_bindgen(js_name = importCar)]
pub fn import_car(store: JsValue, options: &JsValue) -> Started {
    let mut import = Import::new(field(options, "name")?);
    import.commit = flag(options, "commit")?.then(Commit::default);
    (import.force, import.partial) = (flag(options, "force")?, flag(options, "partial")?);
    import.config = config(options)?;
    Machine::job(job::import(import), store)
}

#[wasm_bindgen(js_name = exportCar)]
pub fn export_car(store: JsValue, options: &JsValue) -> Started {
    let mut export = Export::new(field::<Vec<Target>>(options, "targets")?);
    (export.path, export.exclude) = (field(options, "path")?, or(options, "exclude", Vec::new())?);
    (export.partial, export.config) = (flag(options, "partial")?, config(options)?);
    Machine::job(job::export(export), store)
}

fn pull_options(options: &JsValue) -> Result<Pull, Invalid> {
    let fetches = or(options, "fetch", Vec::<JsValue>::new())?;
    let renames = or(options, "rename", Vec::<JsValue>::new())?;
    let is_plain = fetches.is_empty() && renames.is_empty();
    let select = if is_plain { Selection::all() } else { Selection::none() };
    let mut pull = Pull::names(or(options, "select", select)?)
        .force(force(options)?)
        .mirror(mirror(options)?)
        .depth(field(options, "depth")?)
        .repair(flag(options, "repair")?)
        .partial(flag(options, "partial")?)
        .config(config(options)?);
    pull.filter = match field::<Option<String>>(options, "filter")?.as_deref() {
        None | Some("orphans") => Filter::Orphans,
        Some("all") => Filter::All,
        Some("none") => Filter::None,
        Some(word) => return Err(unknown("filter", word)),
    };
    for fetch in &fetches {
        let (name, target): (Name, Target) = (field(fetch, "name")?, field(fetch, "target")?);
        pull = pull.fetch(name, target, field(fetch, "path")?);
    }
    for rename in &renames {
        pull = pull.rename(field(rename, "remote")?, field(rename, "local")?);
    }
    Ok(pull)
}

fn config(options: &JsValue) -> Result<Config, Invalid> {
    let mut config = Config::default();
    // A machine works until it must wait, and a small window makes it wait often.
    config.limits.window = 2 << 20;
    config.limits.frame = or(options, "maxFrame", 64 << 20)?.min(config.limits.frame);
    config.limits.transfer = or(options, "maxTransfer", u64::MAX)?;
    if !or(options, "compress", true)? {
        config.compression = Compression::Off;
    }
    if let Some(words) = field::<Option<Vec<String>>>(options, "capabilities")? {
        let known = |word: &String| {
            Capability::from_word(word).ok_or_else(|| unknown("capabilities", word))
        };
        config.capabilities = words.iter().map(known).collect::<Result<_, _>>()?;
    }
    Ok(config)
}

fn verified(block: &JsValue, formats: &Formats) -> Result<Block, Invalid> {
    let cid: Cid = field(block, "cid")?;
    let hash = formats.hash_of((&cid).into());
    let hash =
        hash.ok_or_else(|| Invalid(format!("the hash function of {cid} is not supported")))?;
    Block::verify(hash, cid, field(block, "bytes")?)
        .ok_or_else(|| Invalid(format!("the bytes do not hash to {cid}")))
}

fn force(options: &JsValue) -> Result<Selection, Invalid> {
    match field(options, "force") {
        Ok(Some(true)) => Ok(Selection::all()),
        Ok(_) => Ok(Selection::none()),
        Err(_) => field(options, "force"),
    }
}

fn mirror(options: &JsValue) -> Result<Mirror, Invalid> {
    Ok(if flag(options, "mirror")? { Mirror::On } else { Mirror::Off })
}

fn flag(options: &JsValue, key: &str) -> Result<bool, Invalid> {
    or(options, key, false)
}

fn or<T: FromJs>(options: &JsValue, key: &str, default: T) -> Result<T, Invalid> {
    Ok(field::<Option<T>>(options, key)?.unwrap_or(default))
}

fn unknown(key: &str, word: &str) -> Invalid {
    Invalid(format!("{key}: \"{word}\" is unknown"))
}

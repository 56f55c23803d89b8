//! `ls` and `cat`.

use std::io::{self, IsTerminal, Write};

use dagsync::files::{self, Entry, EntryKind};
use dagsync::{Path, Target};
use serde_json::{Value, json};

use crate::failure::{Doing, Failure};
use crate::ui::{self, shown};
use crate::{Context, Exit, Outcome, args, stdio};

#[derive(clap::Args)]
pub(crate) struct Ls {
    /// A name or a CID
    target: Target,
    /// List this directory or file of the tree
    #[arg(long, value_parser = args::path)]
    path: Option<Path>,
    /// List all that lies under it too
    #[arg(long, short)]
    recursive: bool,
}

impl Ls {
    pub(crate) fn run(self, Context { store, ui }: &Context) -> Outcome {
        let list = if self.recursive { files::list_all } else { files::list };
        let entries = list(&store.open()?, &self.target, self.path.as_ref())?;
        ui.listing(
            || json!({ "entries": entries.iter().map(entry_json).collect::<Value>() }),
            |out| entries.iter().try_for_each(|entry| write_entry(out, entry)),
        )?;
        Ok(Exit::Done)
    }
}

fn entry_json(Entry { name, kind, mode, mtime, cid, .. }: &Entry) -> Value {
    let (kind, size, target) = match kind {
        EntryKind::File { size } => ("file", Some(size), None),
        EntryKind::Directory => ("directory", None, None),
        EntryKind::Symlink { target } => {
            ("symlink", None, Some(ui::text(target.as_os_str().as_encoded_bytes())))
        }
    };
    json!({
        "name": ui::text(name.as_encoded_bytes()), "type": kind, "mode": format!("{mode:04o}"), "size": size,
        "target": target, "mtime": mtime.map(|(seconds, _)| seconds),
        "cid": cid.map(|cid| cid.to_string()),
    })
}

fn write_entry(out: &mut dyn Write, Entry { name, kind, mode, .. }: &Entry) -> io::Result<()> {
    let name = shown(name.as_encoded_bytes());
    match kind {
        EntryKind::File { size } => writeln!(out, "{mode:04o}\t{size}\t{name}"),
        EntryKind::Directory => writeln!(out, "{mode:04o}\t-\t{name}/"),
        EntryKind::Symlink { target } => {
            writeln!(
                out,
                "{mode:04o}\t-\t{name} -> {}",
                shown(target.as_os_str().as_encoded_bytes())
            )
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct Cat {
    /// A name or a CID
    target: Target,
    /// The file of the tree to write, unless the target is one itself
    #[arg(long, value_parser = args::path)]
    path: Option<Path>,
}

impl Cat {
    pub(crate) fn run(self, Context { store, ui }: &Context) -> Outcome {
        let store = store.open()?;
        let read = |out: &mut dyn Write| files::read(&store, &self.target, self.path.as_ref(), out);
        let written = if ui.json {
            let mut content = Capped(Vec::new());
            read(&mut content)?;
            let (bytes, base64) =
                (content.0.len(), cid::multibase::Base::Base64Pad.encode(&content.0));
            let text = String::from_utf8(content.0).ok();
            let base64 = text.is_none().then_some(base64);
            ui.listing(|| json!({ "bytes": bytes, "text": text, "base64": base64 }), |_| Ok(()))?;
            Ok(())
        } else if io::stdout().is_terminal() {
            let mut out = Inert(io::BufWriter::new(io::stdout().lock()), Vec::new());
            read(&mut out).and_then(|()| out.flush().map_err(files::Error::Output))
        } else {
            read(&mut stdio::unbuffered(io::stdout()).doing("use stdout")?)
        };
        match written {
            Err(files::Error::Output(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => {}
            written => written.map_err(Failure::from)?,
        }
        Ok(Exit::Done)
    }
}

/// Holds as much as is fit for a JSON document.
struct Capped(Vec<u8>);

impl Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.len() + bytes.len() <= 64 << 20 {
            true => self.0.write(bytes),
            false => Err(io::Error::other("a file of over 64 MiB goes into no JSON document")),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Shows lines and tabs on a terminal, and escapes all else that could drive it. It holds back the
/// start of a character whose end has not come yet.
struct Inert<W>(W, Vec<u8>);

impl<W: Write> Write for Inert<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut all = [&self.1, bytes].concat();
        self.1 =
            all.split_off(all.len() - all.utf8_chunks().last().map_or(0, |it| it.invalid().len()));
        for piece in all.split_inclusive(|byte| b"\n\t".contains(byte)) {
            let end = piece.last().filter(|byte| b"\n\t".contains(byte));
            self.0.write_all(shown(&piece[..piece.len() - end.iter().len()]).as_bytes())?;
            self.0.write_all(end.copied().as_slice())?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.write_all(shown(&std::mem::take(&mut self.1)).as_bytes())?;
        self.0.flush()
    }
}

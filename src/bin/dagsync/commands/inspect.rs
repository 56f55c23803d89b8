//! `inspect`.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use dagsync::format::car::{Item, Reader};
use dagsync::wire::{Decoder, Frame, Hello, Message, Refs, Want, Wanted};
use dagsync::{Bytes, Cid, Error, Formats, HashFn, Limits, Name};
use serde_json::{Value, json};

use crate::failure::{Doing, Failure};
use crate::ui::{self, texts};
use crate::{Context, Exit, Outcome};

#[derive(clap::Args)]
pub(crate) struct Inspect {
    /// What one side wrote, as `--record` saves it, or - for stdin
    file: PathBuf,
}

impl Inspect {
    pub(crate) fn run(self, Context { ui, .. }: &Context) -> Outcome {
        let reading = format!("read {:?}", self.file);
        let file = if self.file.as_os_str() == "-" {
            crate::stdio::unbuffered(io::stdin())
        } else {
            File::open(&self.file)
        };
        let (file, mut transcript) = (file.doing(&reading)?, Transcript::new());
        let fault = loop {
            let mut piece = Vec::with_capacity(1 << 20);
            if (&file).take(1 << 20).read_to_end(&mut piece).doing(&reading)? == 0 {
                break (!transcript.decoder.is_idle())
                    .then(|| "the recording ends inside a message or pack".to_owned());
            } else if let Err(error) = transcript.read(piece.into()) {
                break Some(error.to_string());
            }
        };

        let messages = &transcript.messages;
        ui.listing(
            || json!({ "messages": messages, "error": fault.as_ref().map(|fault| json!({ "code": "CORRUPT", "message": fault })) }),
            |out| messages.iter().try_for_each(|message| write_message(out, message)),
        )?;
        match fault {
            None => Ok(Exit::Done),
            Some(_) if ui.json => Ok(Exit::Failed),
            Some(fault) => Err(Failure::new(fault).about(self.file.display())),
        }
    }
}

struct Transcript {
    decoder: Decoder,
    pack: Reader,
    /// Each as its fields. A `pack` also gets its roots and sections.
    messages: Vec<Value>,
}

impl Transcript {
    fn new() -> Self {
        Self {
            decoder: Decoder::new(HashFn::default(), Limits::default()),
            pack: Reader::pack(usize::MAX),
            messages: Vec::new(),
        }
    }

    fn read(&mut self, mut piece: Bytes) -> Result<(), Error> {
        while let Some(frame) = self.decoder.next(&mut piece)? {
            match frame {
                Frame::Message(message) => {
                    if let Message::Hello(hello) = &message {
                        self.decoder
                            .set_hash(Formats::default().hash(&hello.hash).unwrap_or_default());
                    }
                    self.messages.push(fields(&message));
                }
                Frame::Chunk(mut chunk) => {
                    while let (Some(item), Some(pack)) =
                        (self.pack.next(&mut chunk)?, self.messages.last_mut())
                    {
                        match (item, &mut pack["sections"]) {
                            (Item::Section(cid, data), Value::Array(sections)) => {
                                sections
                                    .push(json!({ "cid": cid.to_string(), "bytes": data.len() }));
                            }
                            (Item::Section(..), _) => {}
                            (Item::Roots(roots), _) => pack["roots"] = texts(&roots),
                        }
                    }
                }
                Frame::EndOfPack => {
                    std::mem::replace(&mut self.pack, Reader::pack(usize::MAX)).finish()?
                }
            }
        }
        Ok(())
    }
}

/// The type, then its fields, then one line for each section of a pack.
fn write_message(out: &mut dyn io::Write, message: &Value) -> io::Result<()> {
    write!(out, "{}", message["t"].as_str().unwrap_or_default())?;
    let shown = |(key, value): &(&String, &Value)| {
        !["t", "sections"].contains(&key.as_str()) && !value.is_null()
    };
    for (key, value) in message.as_object().into_iter().flatten().filter(shown) {
        write!(out, " {key}={}", ui::inert(value))?;
    }
    writeln!(out)?;
    let mut sections = message["sections"].as_array().into_iter().flatten();
    sections.try_for_each(|section| {
        writeln!(out, "  {} {}", section["cid"].as_str().unwrap_or_default(), section["bytes"])
    })
}

/// The message as JSON, with sizes in place of byte strings and null for an absent field.
fn fields(message: &Message) -> Value {
    let optional = |list: Value| Some(list).filter(|list| *list != json!([]));
    let bindings = |names: &std::collections::BTreeMap<Name, Cid>| -> Value {
        names.iter().map(|(name, cid)| (name.to_string(), cid.to_string())).collect()
    };
    let wanted = |Wanted { root, path }: &Wanted| match path {
        Some(path) => json!({ "root": root.to_string(), "path": path.as_str() }),
        None => root.to_string().into(),
    };
    let mut fields = match message {
        Message::Hello(Hello { hash, caps, op }) => {
            json!({ "v": 1, "hash": hash, "caps": caps, "op": op.map(|op| op.as_str()) })
        }
        Message::Refs(Refs { refs, force, mirror }) => {
            json!({ "refs": bindings(refs), "force": optional(texts(force)), "mirror": optional(texts(mirror)) })
        }
        Message::Want(Want { roots, names, mirror, force }) => json!({
            "roots": roots.iter().map(wanted).collect::<Value>(),
            "names": bindings(names),
            "mode": if *mirror { "mirror" } else { "add" },
            "force": optional(texts(force)),
        }),
        Message::Filter(filter) => json!({ "m": filter.m(), "k": filter.k() }),
        Message::Have { roots, last } => {
            json!({ "roots": texts(roots), "last": last.then_some(true) })
        }
        Message::Ack { roots, resolved } => {
            let sizes = |proof: &[Bytes]| proof.iter().map(Bytes::len).collect::<Value>();
            let resolved = resolved.iter().map(
                |entry| json!({ "ref": entry.target.to_string(), "proof": sizes(&entry.proof) }),
            );
            json!({ "roots": texts(roots), "resolved": optional(resolved.collect()) })
        }
        Message::Pack => json!({ "sections": [] }),
        Message::Missing(refs) => json!({ "refs": texts(refs) }),
        Message::Done => json!({}),
        Message::RefStatus { name, status } => {
            json!({ "name": name.as_str(), "status": status.as_str() })
        }
        Message::Mirrored { deleted, kept } => {
            json!({ "deleted": texts(deleted), "kept": texts(kept) })
        }
        Message::Error { code, message } => json!({ "code": code, "message": message }),
    };
    fields["t"] = message.kind().into();
    fields
}

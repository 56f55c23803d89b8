//! `inspect`.

use std::io::{self, Read};
use std::path::PathBuf;

use dagsync::conformance::{Detail, Transcript};
use serde_json::{Value, json};

use crate::failure::{Doing, Failure};
use crate::ui;
use crate::{Context, Exit, Outcome};

#[derive(clap::Args)]
pub(crate) struct Inspect {
    /// What one side wrote, as `--record` saves it, or - for stdin
    file: PathBuf,
}

impl Inspect {
    pub(crate) fn run(self, Context { ui, .. }: &Context) -> Outcome {
        let reading = format!("read {:?}", self.file);
        let file = crate::stdio::input(&self.file);
        let (file, mut transcript) = (file.doing(&reading)?, Transcript::new(Detail::Sizes));
        let fault = loop {
            let mut piece = Vec::with_capacity(1 << 20);
            if (&file).take(1 << 20).read_to_end(&mut piece).doing(&reading)? == 0 {
                break (!transcript.is_whole())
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

/// The type, then its fields, then one line for each batch and each section of a pack.
fn write_message(out: &mut dyn io::Write, message: &Value) -> io::Result<()> {
    write!(out, "{}", message["t"].as_str().unwrap_or_default())?;
    let shown = |(key, value): &(&String, &Value)| {
        *key != "t" && !(value.is_array() && ["batches", "sections"].contains(&key.as_str()))
    };
    for (key, value) in message.as_object().into_iter().flatten().filter(shown) {
        write!(out, " {key}={}", ui::inert(value))?;
    }
    writeln!(out)?;
    for batch in message["batches"].as_array().into_iter().flatten() {
        let [bytes, compressed, bases, base_bytes] =
            ["bytes", "compressed", "bases", "base_bytes"].map(|key| &batch[key]);
        writeln!(
            out,
            "  batch bytes={bytes} compressed={compressed} bases={bases} base_bytes={base_bytes}"
        )?;
    }
    let mut sections = message["sections"].as_array().into_iter().flatten();
    sections.try_for_each(|section| {
        writeln!(out, "  {} {}", section["cid"].as_str().unwrap_or_default(), section["bytes"])
    })
}

//! Taking in runs that happened elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::cli::outcome::Outcome;
use crate::host::{self, files, terminal};
use crate::image::registry::Repository;
use crate::oci::{Digest, Reference};
use crate::project::context::Context;
use crate::run::new_id;
use crate::run::record::Record;
use crate::run::store::Store;
use crate::support::diagnostic::{Code, Diagnostic, Result};
use crate::support::units::count;

const MAX_INPUT_BYTES: u64 = 100_000_000;

#[derive(clap::Args)]
pub struct Add {
    /// By default, standard input
    file: Option<PathBuf>,
    /// The digest of the image, for runs that name only a tag
    #[arg(long, value_parser = |text: &str| Digest::try_from(text.to_owned()))]
    digest: Option<Digest>,
}

impl Add {
    pub fn run(&self, context: &Context, store: &Store) -> Result<Outcome> {
        let mut records = parse(&self.read(context)?)?;
        records.iter_mut().for_each(|record| self.fill_in(record, store));
        let notes = self.find_digests(&mut records)?;
        let added = store.add(&records)?;
        terminal::progress(
            "Added",
            format!("{}; {} known already", count(added, "run"), records.len() - added),
        );
        let ids: Vec<&String> = records.iter().map(|record| &record.id).collect();
        let text = ids.iter().map(|id| format!("{id}\n")).collect();
        Ok(Outcome::new(&json!({ "ids": ids }), text).with_notes(notes))
    }

    fn read(&self, context: &Context) -> Result<Vec<u8>> {
        match self.file.as_ref().filter(|file| file.as_os_str() != "-") {
            Some(file) => {
                files::read_bytes(&context.folder.join(file), &file.to_string_lossy(), MAX_INPUT_BYTES)
            }
            None if std::io::stdin().is_terminal() => {
                Err(Diagnostic::new(Code::Usage, "there is nothing to add")
                    .hint("name a file, or pipe one in")
                    .invalid())
            }
            None => files::read_all(std::io::stdin(), "standard input", MAX_INPUT_BYTES),
        }
    }

    /// What a document leaves out stays as it was first recorded, so that adding it again changes nothing.
    fn fill_in(&self, record: &mut Record, store: &Store) {
        let known = store.get(&record.id).ok();
        if record.id.is_empty() {
            record.id = new_id();
        }
        if record.started_at.is_empty() {
            record.started_at = known.as_ref().map_or_else(host::now, |known| known.started_at.clone());
        }
        record.digest = record.digest.take().or_else(|| known?.digest.filter(|_| self.digest.is_none()));
    }

    /// For the runs that name only a tag: `--digest`, or else what the tag names now, with a note.
    fn find_digests(&self, records: &mut [Record]) -> Result<Vec<Diagnostic>> {
        let by_tag: Vec<&mut Record> = records.iter_mut().filter(|record| record.digest.is_none()).collect();
        let tags: BTreeSet<String> = by_tag.iter().map(|record| record.image.clone()).collect();
        if self.digest.is_some() && tags.len() > 1 {
            let message =
                format!("`--digest` is for one image, but the runs name {}", Vec::from_iter(tags).join(", "));
            return Err(Diagnostic::new(Code::Usage, message)
                .hint("add each image's runs by themselves")
                .invalid());
        }
        let digests: BTreeMap<&String, Option<Digest>> =
            tags.iter().map(|tag| (tag, self.digest.clone().or_else(|| digest_now(tag)))).collect();
        by_tag.into_iter().for_each(|record| record.digest = digests[&record.image].clone());
        let guessed = digests.iter().filter(|_| self.digest.is_none());
        Ok(guessed.map(|(tag, digest)| note_on_tag(tag, digest.is_some())).collect())
    }
}

fn parse(bytes: &[u8]) -> Result<Vec<Record>> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut records = Vec::new();
    for (number, document) in (1..).zip(serde_json::Deserializer::from_slice(bytes).into_iter::<Value>()) {
        let unreadable = |why: String| {
            Diagnostic::new(Code::Syntax, format!("document {number} is not a run: {why}"))
                .hint("nothing was added; it takes JSON in UTF-8, with no comments")
                .invalid()
        };
        let document = document.map_err(|error| unreadable(error.to_string()))?;
        let list =
            [&document, &document["items"], &document["records"]].into_iter().find_map(Value::as_array);
        for one in list.map_or(std::slice::from_ref(&document), Vec::as_slice) {
            records.extend(Record::from_elsewhere(one).map_err(unreadable)?);
        }
    }
    Ok(records)
}

/// Only a registry that the tag itself names is asked.
fn digest_now(tag: &str) -> Option<Digest> {
    let reference =
        Reference::parse(tag).filter(|reference| reference.name.starts_with(reference.registry()))?;
    Some(Repository::new(&reference).manifest(reference.selector()).ok()?.digest)
}

fn note_on_tag(tag: &str, was_found: bool) -> Diagnostic {
    let what = match was_found {
        true => "gets the digest that the tag has now",
        false => "has no digest, and cannot be replayed",
    };
    Diagnostic::new(Code::NotRestored, format!("a run that names only the tag {tag} {what}"))
        .hint("`--digest` gives the one that ran")
}

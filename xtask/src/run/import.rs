//! Taking in runs that happened elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::{io::IsTerminal, path::PathBuf};

use serde_json::Value;
use serde_json::value::RawValue;

use super::record::{Ending, new_id};
use super::{Record, Store, conditions::Conditions};
use crate::host::{self, files, terminal};
use crate::image::Context;
use crate::oci::{Digest, Reference};
use crate::support::{Result, count, json, problem, usage};

const MAX_INPUT_BYTES: u64 = 100_000_000;

#[derive(clap::Args)]
pub struct Request {
    /// By default, standard input
    file: Option<PathBuf>,
    /// The digest of the image, for runs that name only a tag
    #[arg(long, value_parser = |text: &str| Digest::try_from(text.to_owned()))]
    digest: Option<Digest>,
}

impl Request {
    /// Gives the ids of all the runs, new or not.
    pub fn add(&self, context: &Context) -> Result<Vec<String>> {
        let (store, mut records) = (Store::open(context)?, parse(&self.read(context)?)?);
        records.iter_mut().try_for_each(|record| self.fill_in(record, &store))?;
        self.find_digests(context, &mut records)?;
        let added = store.add(&records)?;
        terminal::progress(
            "Added",
            format!("{}; {} known already", count(added, "run"), records.len() - added),
        );
        Ok(records.into_iter().map(|record| record.id).collect())
    }

    fn read(&self, context: &Context) -> Result<Vec<u8>> {
        match self.file.as_ref().filter(|file| file.as_os_str() != "-") {
            Some(file) => {
                files::read_bytes(&context.cwd.join(file), &file.to_string_lossy(), MAX_INPUT_BYTES)
            }
            None if std::io::stdin().is_terminal() => {
                Err(usage("there is nothing to add", "name a file, or pipe one in"))
            }
            None => files::read_all(std::io::stdin(), "standard input", MAX_INPUT_BYTES),
        }
    }

    /// What a document leaves out stays as it was first recorded, so that adding it again changes nothing.
    fn fill_in(&self, record: &mut Record, store: &Store) -> Result<()> {
        let known = store.find_run(&record.id)?;
        if record.id.is_empty() {
            record.id = new_id();
        }
        if record.started_at.is_empty() {
            record.started_at = known.as_ref().map_or_else(host::now, |known| known.started_at.clone());
        }
        if record.digest.is_none() && self.digest.is_none() {
            record.digest = known.and_then(|known| known.digest);
        }
        Ok(())
    }

    /// For the runs that name only a tag: `--digest`, or else what the tag names now, with a note.
    fn find_digests(&self, context: &Context, records: &mut [Record]) -> Result<()> {
        let by_tag: Vec<&mut Record> = records.iter_mut().filter(|record| record.digest.is_none()).collect();
        let tags: BTreeSet<String> = by_tag.iter().map(|record| record.image.clone()).collect();
        if self.digest.is_some() && tags.len() > 1 {
            let message =
                format!("`--digest` is for one image, but the runs name {}", Vec::from_iter(tags).join(", "));
            return Err(usage(message, "add each image's runs by themselves"));
        }
        let digests: BTreeMap<&String, Option<Digest>> =
            tags.iter().map(|tag| (tag, self.digest.clone().or_else(|| digest_now(context, tag)))).collect();
        by_tag.into_iter().for_each(|record| record.digest = digests[&record.image].clone());
        Ok(())
    }
}

fn parse(bytes: &[u8]) -> Result<Vec<Record>> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut records = Vec::new();
    for (number, document) in (1..).zip(serde_json::Deserializer::from_slice(bytes).into_iter::<&RawValue>())
    {
        let unreadable = |why: String| {
            let problem = problem!(Syntax, "document {number} is not a run: {why}");
            problem.hint("nothing was added; it takes JSON in UTF-8, with no comments").invalid()
        };
        let text = document.map_err(|error| unreadable(error.to_string()))?.get();
        json::refuse_if_too_many_values(text.as_bytes(), &format!("document {number}"))?;
        let document: Value = serde_json::from_str(text).map_err(|error| unreadable(error.to_string()))?;
        let list =
            [&document, &document["items"], &document["records"]].into_iter().find_map(Value::as_array);
        for one in list.map_or(std::slice::from_ref(&document), Vec::as_slice) {
            records.extend(Record::from_elsewhere(one).map_err(unreadable)?);
        }
    }
    Ok(records)
}

/// Only a registry that the tag itself names is asked.
fn digest_now(context: &Context, tag: &str) -> Option<Digest> {
    let reference =
        Reference::parse(tag).filter(|reference| reference.name.starts_with(reference.registry()));
    let answer =
        reference.map(|reference| context.registries.repository(&reference).manifest(reference.selector()));
    let note = |what: &str| {
        problem!(NotRestored, "a run that names only the tag {tag} {what}")
            .hint("`--digest` gives the one that ran")
    };
    let unknown = note("has no digest, and cannot be replayed");
    context.note(match &answer {
        Some(Ok(_)) => note("gets the digest that the tag has now"),
        Some(Err(failure)) => unknown.because(failure),
        None => unknown,
    });
    Some(answer?.ok()?.digest)
}

impl Record {
    /// From an export, a pod as `kubectl get -o json` prints it, or the Worker's answer.
    /// `None` for a pod that has not started, since it has no image yet.
    pub fn from_elsewhere(document: &Value) -> Result<Option<Self>, String> {
        let mut record = match document["kind"] == "Pod" {
            true if document["status"]["phase"] == "Pending" => return Ok(None),
            true => Self::of_pod(document),
            false => Self::of_answer(document)?,
        };
        if record.image.is_empty() {
            return Err("it names no image".into());
        }
        if !record.started_at.is_empty() {
            let time = record.started_at.parse::<jiff::Timestamp>().map_err(|error| error.to_string())?;
            record.started_at = format!("{time:.3}");
        }
        record.digest = record.digest.or_else(|| Reference::parse(&record.image)?.digest);
        record.outcome = match (record.outcome, record.exit_code) {
            (Ending::Unknown | Ending::Running, Some(_)) => Ending::Exited,
            (Ending::Running, None) => Ending::Unknown,
            (outcome, _) => outcome,
        };
        Ok(Some(record))
    }

    fn of_pod(pod: &Value) -> Self {
        let (container, statuses) = (&pod["spec"]["containers"][0], &pod["status"]["containerStatuses"]);
        let status = statuses
            .as_array()
            .and_then(|all| all.iter().find(|status| status["name"] == container["name"]))
            .unwrap_or(&statuses[0]);
        // The pod's own word, since a warm pool can hand out an older image than its template names.
        let pulled = status["imageID"].as_str().and_then(|id| id.rsplit("://").next()).unwrap_or_default();
        let (ended, words) = (&status["state"]["terminated"], [&container["command"], &container["args"]]);
        Self {
            id: text(&pod["metadata"]["uid"]).or(text(&pod["metadata"]["name"])).unwrap_or_default(),
            image: text(&container["image"]).or(text(&status["image"])).unwrap_or_default(),
            digest: pulled.rsplit('@').next().and_then(Digest::parse),
            pullable: Vec::from_iter(pulled.contains('@').then(|| pulled.to_owned())),
            command: words.into_iter().filter_map(Value::as_array).flatten().filter_map(text).collect(),
            conditions: Conditions {
                runtime: text(&pod["spec"]["runtimeClassName"]),
                ..Conditions::default()
            },
            started_at: text(&pod["status"]["startTime"]).unwrap_or_default(),
            ended_at: text(&ended["finishedAt"]),
            exit_code: ended["exitCode"].as_i64().map(|code| code as i32),
            ..Self::default()
        }
    }

    /// The Worker answers in the keys of an export, but for `thread` and a `command` that is one string.
    fn of_answer(answer: &Value) -> Result<Self, String> {
        if let Some(error) = answer["error"].as_str() {
            return Err(format!("it is the Worker's refusal: {error}"));
        }
        let mut fields = answer.as_object().cloned().ok_or("it is not a JSON object")?;
        if let Some(command) = answer["command"].as_str() {
            fields.insert("command".into(), ["sh", "-c", command].to_vec().into());
        }
        let record: Self = serde_json::from_value(fields.into()).map_err(|error| error.to_string())?;
        Ok(Self { task: record.task.clone().or(text(&answer["thread"])), ..record })
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

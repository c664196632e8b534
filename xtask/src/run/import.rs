//! Taking in runs that happened elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use sandcast_core::host;
use sandcast_core::host::terminal;
use sandcast_core::oci::{Digest, Reference};
use sandcast_core::support::{Diagnostic, Result, count, json, printable, problem, usage};
use sandcast_images::image::Context;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::sandbox::record::Ending;
use crate::sandbox::{Conditions, Record};
use crate::service::{Service, new_run_id};
use crate::store::Store;

/// What `records add` was asked to do.
pub struct Import {
    /// The digest of the image, for runs that name only a tag.
    pub digest: Option<Digest>,
}

/// The result of `records add`.
pub struct Imported {
    /// The ids of the runs that the store now has, new or not.
    pub ids: Vec<String>,
    /// One for each record that was not added because another run has its id.
    pub findings: Vec<Diagnostic>,
}

impl Import {
    /// Adds the runs in these documents to the store.
    pub fn add(&self, context: &Context, documents: &[u8]) -> Result<Imported> {
        let store = Service::open(context)?.store;
        let mut records = parse(documents)?;
        records.iter_mut().try_for_each(|record| self.fill_in(record, &store))?;
        self.find_digests(context, &mut records)?;
        let added = store.add(&records)?;
        let known = records.len() - added.new - added.clashes.len();
        terminal::progress("Added", format!("{}; {known} known already", count(added.new, "run")));
        let clash = |id: &String| {
            let problem = problem!(Conflict, "there is a run `{}` already", printable(id));
            problem.hint("that record was left out, and all others were added; give it another id")
        };
        let clashes: BTreeSet<&String> = added.clashes.iter().collect();
        let ids = records.into_iter().map(|record| record.id).filter(|id| !clashes.contains(id)).collect();
        Ok(Imported { ids, findings: clashes.into_iter().map(clash).collect() })
    }

    /// What a document leaves out stays as it was first recorded, so that adding it again changes nothing.
    fn fill_in(&self, record: &mut Record, store: &Store) -> Result<()> {
        let known = store.find_run(&record.id)?;
        if record.id.is_empty() {
            record.id = new_run_id();
        }
        if record.started_at.is_empty() {
            record.started_at = known.as_ref().map_or_else(host::now, |known| known.started_at.clone());
        }
        if record.digest.is_none() && self.digest.is_none() {
            record.digest = known.and_then(|known| known.digest);
        }
        Ok(())
    }

    /// Gives a digest to each run that names only a tag. That is `--digest`, or else what the tag names now, with a
    /// note.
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

/// The digest that a tag has now. Only a registry that the tag itself names is asked.
fn digest_now(context: &Context, tag: &str) -> Option<Digest> {
    let reference =
        Reference::parse(tag).filter(|reference| reference.name.starts_with(reference.registry()));
    let answer =
        reference.map(|reference| context.registries.repository(&reference).manifest(reference.selector()));
    let note = |what: &str| {
        problem!(NotRestored: "unknown-image", "a run that names only the tag {tag} {what}")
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
    /// Makes a record from an export, a pod as `kubectl get -o json` prints it, or the Worker's answer. Gives `None`
    /// for a pod that has not started, since it has no image yet.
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
        let container = &pod["spec"]["containers"][0];
        let statuses = &pod["status"]["containerStatuses"];
        let status = statuses
            .as_array()
            .and_then(|all| all.iter().find(|status| status["name"] == container["name"]))
            .unwrap_or(&statuses[0]);
        // The pod's own word, since a warm pool can hand out an older image than its template names.
        let pulled = status["imageID"].as_str().and_then(|id| id.rsplit("://").next()).unwrap_or_default();
        let ended = &status["state"]["terminated"];
        let words = [&container["command"], &container["args"]];
        Self {
            id: text(&pod["metadata"]["uid"]).or(text(&pod["metadata"]["name"])).unwrap_or_default(),
            image: text(&container["image"]).or(text(&status["image"])).unwrap_or_default(),
            digest: pulled.rsplit('@').next().and_then(Digest::parse),
            pullable: if pulled.contains('@') { vec![pulled.to_owned()] } else { Vec::new() },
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

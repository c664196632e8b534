//! Prepared starts: a set-up command's result, saved under a key, and held to its inputs when it is used.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandcast_core::host::{self, Root, files};
use sandcast_core::oci::{Digest, paths, sha256_hex};
use sandcast_core::support::{Result, json, problem};
use sandcast_images::engine::EngineImage;
use sandcast_images::image::Context;
use sandcast_images::layer::tree::{File, Node};
use sandcast_images::layer::{Hidden, Layer};
use serde::Serialize;
use serde_json::json;

use super::job::{Files, Job, Workspace};
use super::{Caller, Source};
use crate::sandbox::record::exit_code;
use crate::sandbox::snapshot::{Inputs, Snapshot};
use crate::sandbox::{Conditions, Event, Record, Spec, secret};
use crate::service::shelf::Shelf;
use crate::service::{Live, Service, snapshot};
use crate::store::Purpose;
use crate::workspace::{self, Copy, Selection};

/// The usual lock files. They are part of keys that users have stored, so the list cannot change.
pub const LOCKFILES: [&str; 14] = [
    "Cargo.lock",
    "Gemfile.lock",
    "bun.lock",
    "go.sum",
    "package-lock.json",
    "package.json",
    "pnpm-lock.yaml",
    "poetry.lock",
    "pyproject.toml",
    "requirements-dev.txt",
    "requirements-test.txt",
    "requirements.txt",
    "uv.lock",
    "yarn.lock",
];

/// What `sandcast prepare` was asked to do.
pub struct Request {
    pub source: Source,
    pub command: Vec<String>,
    pub conditions: Conditions,
    pub workspace: Option<PathBuf>,
    /// The files whose content is part of the key. By default, the usual ones at the top of the workspace.
    pub lockfiles: Vec<PathBuf>,
    /// An older result is made again.
    pub max_age: Option<Duration>,
    pub is_key_only: bool,
}

#[derive(Serialize)]
pub struct Prepared {
    pub key: String,
    reused: bool,
    lockfiles: BTreeMap<String, String>,
}

impl Request {
    /// Runs the set-up command and keeps its result, unless a fresh one is there already.
    pub fn prepare(&self, context: &Context, caller: &Caller) -> Result<Prepared> {
        let asked_at = host::now();
        let service = Service::open(context)?;
        let shelf = service.shelf(context);
        let folder = self.workspace.as_ref().map(|given| workspace::find(context, given)).transpose()?;
        let conditions =
            Conditions { services: Vec::new(), ..self.source.conditions(context, &self.conditions)? };
        let spec = Spec::new(conditions, &caller.variables)?;
        let (name, image) = self.source.obtain(&shelf, &spec)?;
        let inputs = self.inputs(context, folder.as_deref())?;
        let key_on = |image: &Digest| key(image, &self.command, &inputs, &spec);
        let key = key_on(&image.id);
        let reused = find(&shelf, &image, self.max_age, key_on)?.is_some();
        let prepared = Prepared { key: key.clone(), reused, lockfiles: inputs.lockfiles.clone() };
        if reused || self.is_key_only {
            return Ok(prepared);
        }

        let copy = folder.clone().map(|folder| Copy::of(folder, Selection::All)).transpose()?;
        let job = Job {
            secrets: secret::read(&spec.conditions().secret, &caller.variables)?,
            record: Some(Record::new(&name, &image, asked_at)?),
            start: image,
            spec,
            command: self.command.clone(),
            workspace: copy.map(Workspace::Copied),
            files: Files::Captured,
        };
        let mut started = job.start(context, &service)?;
        let code = exit_code(started.live.exec(&job.command, caller.console)?);
        if code != 0 {
            started.live.finish()?;
            let problem = problem!(CheckFailed, "the set-up command exited with {code}");
            return Err(problem
                .hint("if it downloads, it needs `--allow HOST` or `--network bridge`")
                .refused());
        }
        let (id, copied) = match save(&shelf, &job, &started.live, folder.as_deref()) {
            Ok(saved) => saved,
            Err(failure) => return Err(started.live.hold(failure)),
        };
        let entry = Snapshot::new(&key, id.clone(), job.start.id.clone(), host::now());
        service.store.put_snapshot(
            Purpose::Prepared,
            &Snapshot { inputs: Some(Inputs { copied, ..inputs }), ..entry },
        )?;
        started.live.add_event(Event::Save { snapshot: id, task: None })?;
        started.live.finish()?;
        Ok(prepared)
    }

    fn inputs(&self, context: &Context, folder: Option<&Path>) -> Result<Inputs> {
        let root = folder.map_or(context.cwd.clone(), |folder| Root(folder.to_owned()));
        let are_usual = self.lockfiles.is_empty() && folder.is_some();
        let mut lockfiles = if are_usual { checksums(&root, LOCKFILES)? } else { BTreeMap::new() };
        for path in self.lockfiles.iter().map(|path| context.cwd.join(path)) {
            // One file gives one key, however its path is spelt.
            lockfiles.insert(root.show(&path), files::sha256_of(&path)?);
        }
        Ok(Inputs { lockfiles, are_usual, copied: None })
    }
}

/// The latest result for this image that is not too old. One from an image of the same content gets this key too.
pub fn find(
    shelf: &Shelf,
    image: &EngineImage,
    max_age: Option<Duration>,
    key_on: impl Fn(&Digest) -> String,
) -> Result<Option<EngineImage>> {
    let oldest = max_age.map(host::time_ago).unwrap_or_default();
    let mut candidates = shelf.store.snapshots(Purpose::Prepared)?;
    candidates.retain(|known| known.created_at >= oldest && known.name == key_on(&known.image_id));
    candidates.sort_by(|one, other| other.created_at.cmp(&one.created_at));
    for known in candidates {
        if is_on(shelf, &known, image)?
            && let Some(found) = shelf.find(&known.id)?
        {
            if known.image_id != image.id {
                shelf.keep(image)?;
                let adopted = Snapshot { name: key_on(&image.id), image_id: image.id.clone(), ..known };
                shelf.store.put_snapshot(Purpose::Prepared, &adopted)?;
            }
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// The image comes first: dependencies that were built on one are never adopted on another.
fn key(image: &Digest, command: &[String], inputs: &Inputs, spec: &Spec) -> String {
    let mut parts = vec![json!(image), json!(command), json!(inputs.lockfiles)];
    if !spec.conditions().env.is_empty() {
        parts.push(json!(spec.conditions().env));
    }
    sha256_hex(json::compact(&parts))
}

/// Whether it was prepared on this image, or on one that differs only in the commit that it was built from.
fn is_on(shelf: &Shelf, prepared: &Snapshot, image: &EngineImage) -> Result<bool> {
    if prepared.image_id == image.id {
        return Ok(true);
    }
    let own = shelf.find(&prepared.image_id)?;
    Ok(own.is_some_and(|own| own.content_id() == image.content_id()))
}

/// Makes the snapshot. Gives its id, and what it has of the workspace as that was copied in.
fn save(
    shelf: &Shelf,
    job: &Job,
    live: &Live,
    folder: Option<&Path>,
) -> Result<(Digest, Option<Vec<String>>)> {
    let mut layer = snapshot::capture(shelf.context, &live.guest)?;
    // Each run brings its own settings, and the image may be shared.
    snapshot::screen(&mut layer, &job.secrets, |path| {
        path.starts_with("workspace/") && secret::is_settings_file(path)
    })?;
    let stacked = shelf.stack(&job.start, &layer, folder.is_some())?;
    Ok((stacked.id, folder.map(|folder| untouched(folder, &layer))))
}

/// What was prepared under a key, without the files that have left the workspace since.
pub fn start(
    shelf: &Shelf,
    key: &str,
    (name, image): (&str, &EngineImage),
    workspace: Option<&Workspace>,
) -> Result<EngineImage> {
    let prepared = match shelf.store.snapshot(Purpose::Prepared, key)? {
        Some(prepared) if is_on(shelf, &prepared, image)? => prepared,
        _ => {
            let problem = problem!(Snapshot, "nothing was prepared on {name} under the key {key}");
            return Err(problem.hint("run `sandcast prepare` on this image").refused());
        }
    };
    let start = shelf.get(&prepared.id)?;
    shelf.keep(image)?;
    let Some(Inputs { lockfiles, are_usual, copied }) = &prepared.inputs else {
        let note = problem!(
            NotRestored: "earlier-release",
            "an earlier sandcast prepared this start, so it may be stale, and may hold deleted files"
        );
        shelf.context.note(note.hint("renew it: `sandcast prepare --max-age 0s`"));
        return Ok(start);
    };
    let root = match (workspace, copied) {
        (Some(Workspace::Shared(folder) | Workspace::Copied(Copy { folder, .. })), Some(_)) => {
            Root(folder.clone())
        }
        (_, Some(_)) => return Ok(start),
        (_, None) => shelf.context.cwd.clone(),
    };
    let names: BTreeSet<&str> =
        if *are_usual { LOCKFILES.into() } else { lockfiles.keys().map(String::as_str).collect() };
    let today = checksums(&root, names.clone())?;
    if let Some(changed) = names.into_iter().find(|name| today.get(*name) != lockfiles.get(*name)) {
        let problem =
            problem!(Snapshot, "the key {key} is stale: {changed} has changed since it was prepared");
        return Err(problem.hint("run `sandcast prepare` again, and use the key that it prints").refused());
    }
    let is_gone = |path: &&String| {
        !fs_err::symlink_metadata(root.join(files::os_path(path.trim_end_matches('/'))))
            .is_ok_and(|about| about.is_dir() == path.ends_with('/'))
    };
    let gone = copied.iter().flatten().filter(is_gone);
    let gone: BTreeSet<String> = gone.map(|path| paths::clean(&format!("workspace/{path}"))).collect();
    if gone.is_empty() || matches!(workspace, Some(Workspace::Shared(_))) {
        return Ok(start);
    }
    let topmost = gone.iter().filter(|path| !gone.contains(paths::split(path).0));
    let hidden = topmost.map(|path| Hidden { path: path.clone(), with_itself: true });
    shelf.stack(&start, &Layer::new(Vec::new(), hidden.collect()), true)
}

/// The checksum of each of the files that is there.
pub fn checksums<'a>(
    root: &Root,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<BTreeMap<String, String>> {
    let present = names.into_iter().filter(|name| root.join(name).is_file());
    present.map(|name| Ok((name.to_owned(), files::sha256_of(&root.join(name))?))).collect()
}

/// What the set-up made or rewrote is its result, and so are the folders above that.
fn untouched(folder: &Path, layer: &Layer<File>) -> Vec<String> {
    let inside =
        layer.entries.iter().filter_map(|(path, file)| Some((path.strip_prefix("workspace/")?, file)));
    let (same, made): (Vec<_>, Vec<_>) = inside.partition(|(path, file)| {
        let own = fs_err::symlink_metadata(folder.join(files::os_path(path)));
        own.is_ok_and(|own| {
            own.is_dir() == file.is_folder() && (own.is_dir() || own.mtime() as u64 == file.mtime)
        })
    });
    let needed: HashSet<&str> = made.iter().flat_map(|(path, _)| paths::ancestors(path)).collect();
    let same = same.into_iter().filter(|(path, _)| !needed.contains(path));
    same.map(|(path, file)| format!("{path}{}", if file.is_folder() { "/" } else { "" })).collect()
}

//! Prepared starts: a set-up command's result, saved under a key, and held to its inputs when it is used.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::MetadataExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::conditions::Conditions;
use super::save::{self, Save};
use super::snapshot::Snapshot;
use super::spec::RunSpec;
use super::store::Purpose;
use super::subject::Subject;
use super::unsaved::Keep;
use super::workspace::{self, Workspace};
use super::{Record, Store, kept, secrets};
use crate::engine::{Container, EngineImage, Streams};
use crate::host::{self, Root, files};
use crate::image::Context;
use crate::oci::tree::{File, Node};
use crate::oci::{Hidden, Layer, paths, sha256_hex};
use crate::support::{Result, json, problem};

const LOCKFILES: [&str; 14] = [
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

#[derive(clap::Args)]
pub struct Request {
    #[command(flatten)]
    subject: Subject,
    /// The command, after `--`
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<String>,
    /// Copy this folder to /workspace, and start there
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// A file whose content is part of the key. By default, the usual ones at the top of the workspace
    #[arg(long, value_name = "FILE")]
    lockfile: Vec<PathBuf>,
    /// Run it again if the saved result is older than this
    #[arg(long, value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,
    /// Only print the key
    #[arg(long)]
    key_only: bool,

    #[command(flatten)]
    conditions: Conditions,
}

#[derive(Serialize)]
pub struct Prepared {
    pub key: String,
    reused: bool,
    lockfiles: BTreeMap<String, String>,
}

/// What a prepared start was made from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inputs {
    /// The sum of each, by its path from the workspace or, with none, from the current folder.
    lockfiles: BTreeMap<String, String>,
    /// Whether those were the usual ones, so that a new one counts too.
    are_usual: bool,
    /// What the set-up left of the workspace as it was copied in. A folder ends in `/`.
    copied: Option<Vec<String>>,
}

impl Request {
    pub fn prepare(&self, context: &Context) -> Result<Prepared> {
        let (asked_at, store) = (host::now(), Store::open(context)?);
        let folder = self.workspace.as_ref().map(|given| workspace::find(context, given)).transpose()?;
        let conditions = self.subject.conditions(context, &self.conditions)?;
        let (name, image) = self.subject.obtain(context, &conditions.network)?;
        let (root, are_usual) =
            (folder.clone().map_or(context.cwd.clone(), Root), self.lockfile.is_empty() && folder.is_some());
        // One file gives one key, however its path is spelt.
        let given = self.lockfile.iter().map(|path| context.cwd.join(path));
        let given = given.map(|path| Ok((root.show(&path), files::sha256_of(&path)?)));
        let lockfiles = if are_usual { sums(&root, LOCKFILES)? } else { given.collect::<Result<_>>()? };
        // The image comes first: dependencies that were built on one are never adopted on another.
        let variables = (!conditions.env.is_empty()).then(|| json!(conditions.env));
        let key = sha256_hex(json::compact(&Vec::from_iter(
            [json!(image.id), json!(self.command), json!(lockfiles)].into_iter().chain(variables),
        )));

        let oldest = self.max_age.map(|age| host::time_from_now(age, false)).unwrap_or_default();
        let known = store.snapshot(Purpose::Prepared, &key)?.filter(|known| known.created_at >= oldest);
        let reused = known.map_or(Ok(None), |known| context.engine.find_image(known.id.as_str()))?.is_some();
        if !reused && !self.key_only {
            let spec = RunSpec {
                start: image.clone(),
                command: self.command.clone(),
                secrets: secrets::read(&conditions.secret)?,
                conditions,
                workspace: folder.clone().map(Workspace::copy_of).transpose()?,
                streams: Streams::Diverted,
            };
            let keep_result = |container: &Container, code| {
                if code != 0 {
                    let problem = problem!(CheckFailed, "the set-up command exited with {code}");
                    return Err(problem
                        .hint("if it downloads, it needs `--allow HOST` or `--network bridge`")
                        .refused());
                }
                let save = Save {
                    start: &image,
                    image: &image,
                    secrets: &spec.secrets,
                    has_workspace: folder.is_some(),
                };
                // Each run brings its own, and the image may be shared.
                let is_own_settings =
                    |path: &str| path.starts_with("workspace/") && secrets::is_settings_file(path);
                let (id, layer) =
                    save.save(&context.engine, container, is_own_settings).map_err(|failure| {
                        container.abandon();
                        save::pointing_to(container, failure, false)
                    })?;
                let copied = folder.as_ref().map(|folder| untouched(folder, &layer));
                let inputs = Inputs { lockfiles: lockfiles.clone(), are_usual, copied };
                store.put_snapshot(
                    Purpose::Prepared,
                    &Snapshot { inputs: Some(inputs), ..Snapshot::new(&key, id, &image) },
                )
            };
            spec.record(
                context,
                &store,
                Record::new(&name, &image, asked_at)?,
                Keep::default(),
                Some(&keep_result),
            )?;
        }
        Ok(Prepared { key, reused, lockfiles })
    }
}

/// What was prepared under a key, without the files that have left the workspace since.
pub fn start(
    context: &Context,
    store: &Store,
    key: &str,
    (name, image): (&str, &EngineImage),
    workspace: Option<&Workspace>,
) -> Result<EngineImage> {
    let again = "run `sandcast prepare` on this image";
    let Some(prepared) =
        store.snapshot(Purpose::Prepared, key)?.filter(|prepared| prepared.image_id == image.id)
    else {
        let problem = problem!(Snapshot, "nothing was prepared on {name} under the key {key}");
        return Err(problem.hint(again).refused());
    };
    let start = context.engine.image(prepared.id.as_str())?;
    kept::keep(&context.engine, image)?;
    let Some(Inputs { lockfiles, are_usual, copied }) = &prepared.inputs else {
        let note = problem!(
            NotRestored,
            "an earlier sandcast prepared this start, so it may be stale, and may hold deleted files"
        );
        context.note(note.hint("renew it: `sandcast prepare --max-age 0s`"));
        return Ok(start);
    };
    let root = match (workspace, copied) {
        (Some(workspace), Some(_)) => Root(workspace.folder.clone()),
        (None, Some(_)) => return Ok(start),
        (_, None) => context.cwd.clone(),
    };
    let names: BTreeSet<&str> =
        if *are_usual { LOCKFILES.into() } else { lockfiles.keys().map(String::as_str).collect() };
    let today = sums(&root, names.clone())?;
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
    if gone.is_empty() || workspace.is_some_and(|workspace| workspace.copied.is_none()) {
        return Ok(start);
    }
    let topmost = gone.iter().filter(|path| !gone.contains(paths::split(path).0));
    let hidden = topmost.map(|path| Hidden { path: path.clone(), with_itself: true });
    save::stack(&context.engine, &start, &Layer::new(Vec::new(), hidden.collect()), true)
}

/// Of those that are there.
fn sums<'a>(root: &Root, names: impl IntoIterator<Item = &'a str>) -> Result<BTreeMap<String, String>> {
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

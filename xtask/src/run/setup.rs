//! A class's `setup`: it runs once for an image and a set of lock files, and sandboxes start from its result.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use sandcast_core::host::{self, Root, terminal};
use sandcast_core::oci::{Digest, paths, sha256_hex};
use sandcast_core::project::settings::run::RunSettings;
use sandcast_core::support::units::parse_duration;
use sandcast_core::support::{Result, json, problem, quote};
use sandcast_images::engine::EngineImage;
use sandcast_images::image::Context;
use sandcast_images::layer::Layer;
use sandcast_images::layer::tree::{self, Node};
use serde::Serialize;

use super::job::{Files, Job, Workspace};
use super::prepared;
use super::transcript::Transcript;
use crate::sandbox::conditions::NO_NETWORK;
use crate::sandbox::snapshot::Snapshot;
use crate::sandbox::{Conditions, Event, Record, Spec, Variables};
use crate::service::shelf::Shelf;
use crate::service::{Live, Service, snapshot};
use crate::store::{Purpose, Subject};
use crate::workspace::{Copy, Selection};

/// The files that count besides [`prepared::LOCKFILES`].
const MORE_LOCKFILES: [&str; 6] =
    ["Cargo.toml", "go.mod", "npm-shrinkwrap.json", "pom.xml", "setup.cfg", "setup.py"];

/// What a sandbox is about to be started with, as far as its set-up depends on that.
pub struct Setup<'a> {
    pub settings: &'a RunSettings,
    /// The sandbox's own conditions, with the settings in them.
    pub conditions: &'a Conditions,
    pub variables: &'a Variables,
    /// What the record calls the image.
    pub name: &'a str,
    pub image: &'a EngineImage,
    pub workspace: Option<&'a Path>,
}

/// All that a result is held to, but for the image.
#[derive(Serialize)]
struct Inputs<'a> {
    script: &'a str,
    env: &'a [String],
    user: &'a Option<String>,
    lockfiles: BTreeMap<String, String>,
    /// The workspace, where it has no lock file that tells it from another.
    folder: Option<String>,
}

impl Setup<'_> {
    /// The files to start from: the set-up's result, which is made if need be, or the image if there is no set-up.
    pub fn start(&self, context: &Context, service: &Service) -> Result<EngineImage> {
        let Some(script) = &self.settings.setup else { return Ok(self.image.clone()) };
        let inputs = self.inputs(script)?;
        let key_on = |image: &Digest| sha256_hex(json::compact(&(image, &inputs)));
        let key = key_on(&self.image.id);
        let max_age = self.settings.max_age.as_deref().and_then(|text| parse_duration(text).ok());
        let _only_one = service.store.lock(Subject::Setup, &key)?;
        if let Some(found) = prepared::find(&service.shelf(context), self.image, max_age, key_on)? {
            return Ok(found);
        }
        self.make(context, service, script, &key)
    }

    fn inputs<'a>(&'a self, script: &'a str) -> Result<Inputs<'a>> {
        let Conditions { env, user, .. } = self.conditions;
        let mut inputs = Inputs { script, env, user, lockfiles: BTreeMap::new(), folder: None };
        if let Some(folder) = self.workspace {
            let names = prepared::LOCKFILES.into_iter().chain(MORE_LOCKFILES);
            inputs.lockfiles = prepared::checksums(&Root(folder.to_owned()), names)?;
            if inputs.lockfiles.is_empty() {
                inputs.folder = Some(folder.to_string_lossy().into_owned());
            }
        }
        Ok(inputs)
    }

    fn make(&self, context: &Context, service: &Service, script: &str, key: &str) -> Result<EngineImage> {
        terminal::progress("Setting up", "once for this image and these lock files");
        let copy =
            self.workspace.map(|folder| Copy::of(folder.to_owned(), Selection::Unignored)).transpose()?;
        let job = Job {
            start: self.image.clone(),
            spec: Spec::new(self.own_conditions(), self.variables)?,
            secrets: Vec::new(),
            command: vec!["sh".into(), "-c".into(), script.into()],
            workspace: copy.map(Workspace::Copied),
            record: Some(Record::new(self.name, self.image, host::now())?),
            files: Files::Captured,
        };
        let mut live = job.start(context, service)?.live;
        let code = Transcript::of(&mut live, &job.command)?.exit_code;
        if code != 0 {
            let run = quote::shell(live.run_id());
            live.finish()?;
            let hint = format!(
                "`sandcast logs {run}` has its output; it gets no secret, and reaches only what `setupAllow` lists"
            );
            return Err(problem!(CheckFailed, "the set-up exited with {code}").hint(hint).refused());
        }
        let result = save(&service.shelf(context), &job, &live)?;
        let entry = Snapshot::new(key, result.id.clone(), self.image.id.clone(), host::now());
        service.store.put_snapshot(Purpose::Prepared, &entry)?;
        live.add_event(Event::Save { snapshot: result.id.clone(), task: None })?;
        live.finish()?;
        Ok(result)
    }

    /// The sandbox's conditions with no secret, port, service or time limit, and with the set-up's own hosts.
    fn own_conditions(&self) -> Conditions {
        let mut conditions = Conditions {
            secret: Vec::new(),
            publish: Vec::new(),
            services: Vec::new(),
            timeout: None,
            ..self.conditions.clone()
        };
        if let Some(hosts) = &self.settings.setup_allow
            && conditions.network == NO_NETWORK
            && !conditions.privileged
        {
            conditions.allow = hosts.clone();
        }
        conditions
    }
}

fn save(shelf: &Shelf, job: &Job, live: &Live) -> Result<EngineImage> {
    let mut layer = snapshot::capture(shelf.context, &live.guest)?;
    if let Some(Workspace::Copied(copy)) = &job.workspace {
        leave_out_copy(&mut layer, copy);
    }
    snapshot::screen(&mut layer, &[], |_| false)?;
    shelf.stack(&job.start, &layer, job.workspace.is_some())
}

/// Keeps of the workspace only what the set-up has added. Every sandbox brings the rest, as it is on that day.
fn leave_out_copy(layer: &mut Layer<tree::File>, copy: &Copy) {
    let copied: HashSet<&str> = copy.paths().collect();
    let is_copied = |path: &str| {
        let Some(inner) = path.strip_prefix("workspace/") else { return false };
        copied.contains(inner) || inner.split('/').next() == Some(".git")
    };
    let added = layer.entries.iter().filter(|(path, _)| !is_copied(path));
    let above_added: HashSet<String> =
        added.flat_map(|(path, _)| paths::ancestors(path)).map(str::to_owned).collect();
    layer.entries.retain(|(path, file)| !is_copied(path) || file.is_folder() && above_added.contains(path));
}

//! Work that is still only in a container. A mark on disk says what is to become of it. While the mark is there
//! nothing removes the container, and any later call can finish what a killed one began.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::changes::{self, Baseline};
use super::save::Save;
use super::secrets::Secret;
use super::snapshot::{Hook, Snapshot};
use super::spec::RunSpec;
use super::store::{self, Purpose};
use super::{Record, Store, launch, save};
use crate::engine::{Container, Engine, Lease};
use crate::host;
use crate::host::{files, terminal, undo};
use crate::image::Context;
use crate::oci::Digest;
use crate::support::{Code, Exit, Result, json, problem};

/// What a caller wants kept of a run.
#[derive(Default)]
pub struct Keep<'a> {
    pub task: Option<Task>,
    pub changes: bool,
    pub branch: Option<&'a str>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub name: String,
    pub owner: Option<String>,
    pub ttl: Duration,
    pub image: Digest,
    pub has_workspace: bool,
    pub is_first: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Unsaved {
    run: String,
    /// The image, or the snapshot on it, that the container started from.
    start: Digest,
    /// Only the names, of those that the command had.
    secrets: Vec<String>,
    task: Option<Task>,
    baseline: Option<Baseline>,
    /// A folder that goes with its call. An engine copies nothing out of a container that has lost a mount.
    #[serde(default)]
    mounted: Option<PathBuf>,
}

impl Unsaved {
    /// `None` if nothing is to be kept.
    pub fn plan(
        context: &Context,
        spec: &RunSpec,
        record: &Record,
        keep: Keep,
        mounted: Option<PathBuf>,
    ) -> Result<Option<Self>> {
        let copy = spec.workspace.as_ref().filter(|workspace| keep.changes && workspace.copied.is_some());
        let baseline = match copy
            .map(|workspace| Baseline::take(context, &record.id, workspace, &spec.secrets, keep.branch))
            .transpose()
        {
            // A run needs no git, nor a repository that git can read, unless it is to make a branch.
            Err(failure) if failure.is(Code::Tool) && keep.branch.is_none() => {
                context.note(
                    problem!(NotRestored, "the run's changes are not kept")
                        .because(failure)
                        .hint("make `git status` work in the workspace"),
                );
                None
            }
            taken => taken?,
        };
        let secrets = spec.shown_secrets().map(|secret| secret.name.clone()).collect();
        let unsaved = Self {
            run: record.id.clone(),
            start: spec.start.id.clone(),
            secrets,
            task: keep.task,
            baseline,
            mounted,
        };
        Ok(Some(unsaved).filter(|unsaved| unsaved.task.is_some() || unsaved.baseline.is_some()))
    }

    pub fn task(&self) -> Option<&str> {
        self.task.as_ref().map(|task| task.name.as_str())
    }

    pub fn mark(&self, lease: &Lease) -> Result<()> {
        files::write(&lease.unsaved_mark(), json::compact(self))
    }

    pub fn of(lease: &Lease) -> Result<Option<Self>> {
        let mark = lease.unsaved_mark();
        fs_err::exists(&mark)?.then(|| store::decode(&fs_err::read_to_string(mark)?)).transpose()
    }

    /// For a container whose own call has ended.
    pub fn finish(&self, context: &Context, store: &Store, lease: &Lease) -> Result<()> {
        match context.engine.adopt(lease) {
            Some(container)
                if context.engine.stop(&container.id, Duration::from_secs(1))?
                    && container.state()?.has_started() =>
            {
                self.mounted.iter().try_for_each(fs_err::create_dir_all)?;
                let outer = self.mounted.as_ref().and_then(|folder| Some(folder.parent()?.to_owned()));
                let _remove = outer.map(|folder| undo::later(move || drop(std::fs::remove_dir_all(folder))));
                let secrets = launch::secrets_of(&container, &self.secrets);
                self.save(context, store, lease, &container, secrets.as_deref().map_err(Clone::clone))
            }
            _ => Ok(fs_err::remove_file(lease.unsaved_mark())?),
        }
    }

    /// After a refusal the container is the user's. After any other failure the next call tries again.
    pub fn save(
        &self,
        context: &Context,
        store: &Store,
        lease: &Lease,
        container: &Container,
        secrets: Result<&[Secret]>,
    ) -> Result<()> {
        let saved = secrets.and_then(|secrets| {
            self.baseline
                .iter()
                .try_for_each(|baseline| baseline.compare(context, &self.run, container, secrets))?;
            self.task
                .as_ref()
                .map(|task| self.snapshot(task, &context.engine, store, container, secrets))
                .transpose()
        });
        let is_refused = saved.as_ref().is_err_and(|failure| failure.exit == Exit::Refused);
        if is_refused {
            container.abandon();
        }
        if is_refused || saved.is_ok() {
            fs_err::remove_file(lease.unsaved_mark())?;
            changes::tidy(&context.home, &self.run);
        }
        let saved = saved.map_err(|failure| save::pointing_to(container, failure, !is_refused))?;
        let Some((task, saved)) = self.task.as_ref().zip(saved) else { return Ok(()) };
        if task.is_first {
            Hook::Create.run(&context.home, &saved)?;
        }
        Hook::Pause.run(&context.home, &saved)
    }

    fn snapshot(
        &self,
        task: &Task,
        engine: &Engine,
        store: &Store,
        container: &Container,
        secrets: &[Secret],
    ) -> Result<Snapshot> {
        terminal::progress("Saving", &task.name);
        let image = engine.image(task.image.as_str())?;
        let start =
            if self.start == task.image { image.clone() } else { engine.image(self.start.as_str())? };
        let save = Save { start: &start, image: &image, secrets, has_workspace: task.has_workspace };
        let (id, _) = save.save(engine, container, |_| false)?;
        let saved = Snapshot {
            owner: task.owner.clone(),
            expires_at: Some(host::time_from_now(task.ttl, true)),
            has_workspace: Some(task.has_workspace),
            ..Snapshot::new(&task.name, id, &image)
        };
        store.put_snapshot(Purpose::Task, &saved).map(|()| saved)
    }
}

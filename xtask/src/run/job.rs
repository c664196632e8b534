//! The one way in which every recipe starts a sandbox: create it, and put its files in.

use std::path::{Path, PathBuf};

use sandcast_core::host::terminal;
use sandcast_core::support::{Code, Result, Verdict, problem};
use sandcast_images::engine::EngineImage;
use sandcast_images::image::Context;

use super::pool::Refill;
use crate::sandbox::environment::WorkspaceKind;
use crate::sandbox::spec::Life;
use crate::sandbox::state::{Keep, Task};
use crate::sandbox::{Conditions, Record, Secret, Spec, secret};
use crate::service::{Console, Live, Order, Service, log, new_run_id};
use crate::workspace::{self, Baseline, Branch, Copy, Origin, Selection};

/// One command in a fresh sandbox.
pub struct Job {
    /// An image, or a snapshot on top of one.
    pub start: EngineImage,
    pub spec: Spec,
    pub secrets: Vec<Secret>,
    pub command: Vec<String>,
    pub workspace: Option<Workspace>,
    /// The record as far as the recipe knows it. The job adds its own conditions, command and workspace.
    pub record: Option<Record>,
    pub files: Files,
}

pub enum Workspace {
    Shared(PathBuf),
    Copied(Copy),
    /// The snapshot has it already. It may once have come from this folder.
    InSnapshot(Option<PathBuf>),
}

impl Workspace {
    /// The folder of this machine's whose files the sandbox gets.
    pub fn folder(&self) -> Option<&Path> {
        match self {
            Self::Shared(folder) | Self::Copied(Copy { folder, .. }) => Some(folder),
            Self::InSnapshot(_) => None,
        }
    }
}

/// What becomes of the sandbox's files.
pub enum Files {
    /// The changes of a copied workspace are kept, and perhaps a branch and a task's snapshot.
    Work {
        branch: Option<String>,
        task: Option<Task>,
    },
    /// The recipe makes a snapshot itself.
    Captured,
    Discarded,
}

/// A sandbox that is ready for its command.
pub struct Started<'a> {
    pub live: Live<'a>,
    _refill: Option<Refill>,
}

impl Job {
    /// Runs the command to its end, keeps its work, and gives its record.
    pub fn run(&self, context: &Context, service: &Service, console: &dyn Console) -> Result<Record> {
        let mut started = self.start(context, service)?;
        let run = started.live.run_id().to_owned();
        started.live.start_services(&self.spec.conditions().services)?;
        let exit = started.live.exec(&self.command, console)?;
        started.live.finish()?;
        Ok(service.store.get(&run)?.with_exit(exit))
    }

    /// Creates the job's sandbox, and puts its files in.
    pub fn start<'a>(&self, context: &Context, service: &'a Service) -> Result<Started<'a>> {
        let origin = self.recorded_folder().map(|folder| Origin::of(context, folder));
        let mut record = self.describe(origin.as_ref())?;
        let branch = self.plan_branch(origin)?;
        let mut mounts = Vec::new();
        if let Some(Workspace::Shared(folder)) = &self.workspace
            && let Some(record) = &mut record
        {
            if record.id.is_empty() {
                record.id = new_run_id();
            }
            mounts = workspace::mounts(folder, &log::create_folder(&context.home, &record.id)?)?;
        }
        if let Some(record) = &mut record {
            let place = service.shelf(context).keep(&self.start)?;
            record.is_unfenced = service.site.is_cluster() && service.site.is_unfenced;
            if let Some(place) = place
                && record.snapshot.is_none()
                && !record.pullable.contains(&place)
            {
                record.pullable.push(place);
            }
        }
        let order = Order {
            site: &service.site,
            start: &self.start,
            spec: &self.spec,
            secrets: &self.secrets,
            workspace: self.workspace_kind(),
            mounts: &mounts,
            record,
            keep: self.keep(),
        };
        // A server refills its own pools.
        let pool = if service.keeper.is_some() { None } else { service.pool_for(&order)? };
        let refill = pool.map(|pool| Refill::after_use(pool.key));
        let mut live = service.create(&order)?;
        if order.keep.task.is_some() || self.spec.life != Life::Run || matches!(self.files, Files::Captured) {
            live.begin_snapshot()?;
        }
        self.put_files(context, service, &mut live, branch)?;
        if !context.is_json {
            // A person must be able to read these before the command runs.
            terminal::verdict(&Verdict { findings: Vec::new(), notes: context.take_notes() });
        }
        Ok(Started { live, _refill: refill })
    }

    fn put_files(
        &self,
        context: &Context,
        service: &Service,
        live: &mut Live,
        branch: Option<Branch>,
    ) -> Result<()> {
        let keeps_changes = matches!(self.files, Files::Work { .. });
        // A run needs no git, nor a repository that git can read, unless it is to make a branch.
        let note_no_changes = |failure| {
            let note = problem!(NotRestored: "not-kept", "the run's changes are not kept").because(failure);
            context.note(note.hint("make `git status` work in the workspace"));
        };
        match &self.workspace {
            Some(Workspace::Copied(copy)) => {
                if copy.selection == Selection::Unignored {
                    service.store.set_unignored(live.run_id())?;
                }
                let exposed = if keeps_changes
                    && Baseline::can_be_taken(copy).map_err(note_no_changes).is_ok()
                {
                    live.keep_changes();
                    Baseline::of_copy(context, &live.run_folder()?, &live.guest, copy, &self.secrets, branch)?
                } else {
                    workspace::upload(context, &live.guest, copy, &self.secrets, None)?
                };
                live.add_known_secrets(exposed);
            }
            Some(Workspace::InSnapshot(origin)) if keeps_changes => {
                match Baseline::of_snapshot(
                    &live.run_folder()?,
                    &live.guest,
                    origin.as_deref(),
                    &self.secrets,
                ) {
                    Ok(()) => live.keep_changes(),
                    Err(failure) if failure.is(Code::Tool) => note_no_changes(failure),
                    Err(failure) => return Err(failure),
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The folder whose commit the record is to have, unless the recipe has said which that is.
    fn recorded_folder(&self) -> Option<&Path> {
        match &self.record {
            None | Some(Record { workspace: Some(_), .. }) => None,
            Some(_) => self.workspace.as_ref()?.folder(),
        }
    }

    fn describe(&self, origin: Option<&Origin>) -> Result<Option<Record>> {
        let Some(mut record) = self.record.clone() else { return Ok(None) };
        let conditions = self.spec.conditions();
        record.conditions =
            Conditions { secret: conditions.bound_secrets().cloned().collect(), ..conditions.clone() };
        record.is_named = self.spec.life != Life::Run;
        record.command = self.command.clone();
        record.secrets = self.secrets.iter().map(|secret| secret.name.clone()).collect();
        record.secrets.dedup();
        if let Some(origin) = origin {
            record.workspace = Some(origin.checkout.clone());
        }
        if record.image_id.as_ref() != Some(&self.start.id) {
            record.snapshot = Some(self.start.id.clone());
        }
        secret::refuse_in(&record, &self.secrets)?;
        Ok(Some(record))
    }

    fn plan_branch(&self, origin: Option<Origin>) -> Result<Option<Branch>> {
        match (&self.files, &self.workspace, origin) {
            (Files::Work { branch: Some(name), .. }, Some(Workspace::Copied(copy)), Some(origin)) => {
                Branch::plan(name, copy, origin.uncommitted).map(Some)
            }
            _ => Ok(None),
        }
    }

    pub fn workspace_kind(&self) -> WorkspaceKind {
        match self.workspace {
            None => WorkspaceKind::None,
            Some(Workspace::Shared(_)) => WorkspaceKind::Shared,
            Some(Workspace::Copied(_) | Workspace::InSnapshot(_)) => WorkspaceKind::Copied,
        }
    }

    fn keep(&self) -> Keep {
        let shown = self.secrets.iter().filter(|secret| secret.host.is_none());
        let task = match &self.files {
            Files::Work { task, .. } => task.clone(),
            Files::Captured | Files::Discarded => None,
        };
        Keep { task, secrets: shown.map(|secret| secret.name.clone()).collect(), ..Keep::default() }
    }
}

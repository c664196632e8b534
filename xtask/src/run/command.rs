//! `run`: one command in a fresh sandbox, from an image, a prepared start or a task's snapshot.

use std::path::PathBuf;
use std::time::Duration;

use sandcast_core::host::{self, terminal};
use sandcast_core::manifest::AgentItem;
use sandcast_core::support::{Result, problem, usage};
use sandcast_images::engine::EngineImage;
use sandcast_images::image::Context;

use super::job::{Files, Job, Workspace};
use super::setup::Setup;
use super::{Caller, Source, pool, prepared};
use crate::sandbox::snapshot::Snapshot;
use crate::sandbox::state::Task;
use crate::sandbox::{Conditions, Record, Spec, WORKSPACE, secret};
use crate::service::Service;
use crate::service::shelf::Shelf;
use crate::service::tasks::{self, Hook};
use crate::workspace::{self, Copy, Selection};

/// What `sandcast run` was asked to do.
pub struct Request {
    pub source: Source,
    pub command: Vec<String>,
    pub conditions: Conditions,
    pub id: Option<String>,
    pub owner: Option<String>,
    pub task: Option<TaskRequest>,
    pub workspace: Option<(PathBuf, WorkspaceUse)>,
    /// The key of a prepared start.
    pub prepared: Option<String>,
    /// These three lists are for the record, each in place of the manifest's unless it is empty.
    pub models: Vec<String>,
    pub mcp_servers: Vec<String>,
    pub tools: Vec<String>,
}

/// The task that a run resumes, and may save.
pub struct TaskRequest {
    pub name: String,
    /// With a lifetime, the run saves a new snapshot.
    pub save_for: Option<Duration>,
}

/// How a run gets its workspace.
pub enum WorkspaceUse {
    Mount,
    Copy(Selection),
    /// A copy without what git ignores, whose changes become a branch of this name.
    Branch(String),
}

/// A task's snapshot, with its files.
pub struct Resumed {
    snapshot: Snapshot,
    files: EngineImage,
}

impl Request {
    /// Checks the conditions and has the engine hold the image, so that a build or a pull can be watched.
    pub fn warm_up(&self, context: &Context, caller: &Caller) -> Result<()> {
        let spec = Spec::new(self.source.conditions(context, &self.conditions)?, &caller.variables)?;
        secret::read(&spec.conditions().secret, &caller.variables)?;
        self.source.obtain(&Service::new(context)?.shelf(context), &spec).map(drop)
    }

    /// Runs the command in a new sandbox, and gives its finished record.
    pub fn run(&self, context: &Context, caller: &Caller) -> Result<Record> {
        let asked_at = host::now();
        let settings = self.source.settings(context)?;
        let spec = Spec::new(self.conditions.over_settings(&settings), &caller.variables)?;
        let secrets = secret::read(&spec.conditions().secret, &caller.variables)?;
        let service = Service::open(context)?;
        let resumed = self.resume(context, &service)?;
        let workspace = self.workspace(context, resumed.as_ref())?;
        let (name, image) = self.image(&service.shelf(context), &spec, resumed.as_ref())?;
        let start = match (&resumed, &self.prepared) {
            (Some(resumed), _) => self.resume_from(context, resumed)?,
            (None, Some(key)) => {
                prepared::start(&service.shelf(context), key, (&name, &image), workspace.as_ref())?
            }
            (None, None) => {
                let setup = Setup {
                    settings: &settings,
                    conditions: spec.conditions(),
                    variables: &caller.variables,
                    name: &name,
                    image: &image,
                    workspace: workspace.as_ref().and_then(Workspace::folder),
                };
                let start = setup.start(context, &service)?;
                pool::note_if_outdated(context, &service, &self.source.name, &start)?;
                start
            }
        };

        let mut task = None;
        if let Some(TaskRequest { name, save_for: Some(ttl) }) = &self.task {
            task = Some(Task {
                name: name.clone(),
                owner: self.owner.clone(),
                ttl: *ttl,
                image: image.id.clone(),
                has_workspace: workspace.is_some(),
                is_first: resumed.is_none(),
            });
        }
        let branch = match &self.workspace {
            Some((_, WorkspaceUse::Branch(name))) => Some(name.clone()),
            _ => None,
        };
        let record = Some(self.describe(Record::new(&name, &image, asked_at)?));
        let files = Files::Work { branch, task };
        let job = Job { start, spec, secrets, command: self.command.clone(), workspace, record, files };
        job.run(context, &service, caller.console)
    }

    fn resume(&self, context: &Context, service: &Service) -> Result<Option<Resumed>> {
        let Some(task) = &self.task else { return Ok(None) };
        service.wait_for_save(&task.name)?;
        if task.save_for.is_some()
            && service.store.unsettled_sandboxes()?.iter().any(|other| other.will_save(&task.name))
        {
            return Err(tasks::busy(&task.name));
        }
        let Some(snapshot) = tasks::resumable(&service.store, &task.name, self.owner.as_deref())? else {
            terminal::progress("Starting", format!("{} afresh: it has no snapshot", task.name));
            return Ok(None);
        };
        Ok(Some(Resumed { files: service.shelf(context).get(&snapshot.id)?, snapshot }))
    }

    /// Decides where the run's workspace comes from. A copy would overwrite the work in a snapshot that holds a
    /// workspace, so that one is used instead.
    fn workspace(&self, context: &Context, resumed: Option<&Resumed>) -> Result<Option<Workspace>> {
        let is_in_snapshot = resumed.is_some_and(Resumed::has_workspace);
        let Some((given, how)) = &self.workspace else {
            return Ok(if is_in_snapshot { Some(Workspace::InSnapshot(None)) } else { None });
        };
        let folder = workspace::find(context, given)?;
        let workspace = match how {
            WorkspaceUse::Mount => Workspace::Shared(folder),
            WorkspaceUse::Branch(_) if is_in_snapshot => {
                let message = "the task resumes with the workspace in its snapshot, so no branch can be made";
                return Err(usage(message, "leave out `--task` or `--branch`"));
            }
            WorkspaceUse::Copy(_) if is_in_snapshot => {
                let note = problem!(
                    Snapshot,
                    "{} is not copied: the task resumes with the workspace in its snapshot",
                    given.display()
                );
                context.note(note.hint("to start from the folder, `sandcast snapshots drop` the task first"));
                Workspace::InSnapshot(Some(folder))
            }
            WorkspaceUse::Branch(_) => Workspace::Copied(Copy::of(folder, Selection::Unignored)?),
            WorkspaceUse::Copy(selection) => Workspace::Copied(Copy::of(folder, *selection)?),
        };
        Ok(Some(workspace))
    }

    /// The image, and what the record calls it. A task goes on with the image that it began on.
    fn image(&self, shelf: &Shelf, spec: &Spec, resumed: Option<&Resumed>) -> Result<(String, EngineImage)> {
        let (name, image) = self.source.obtain(shelf, spec)?;
        match resumed.map(|resumed| &resumed.snapshot.image_id) {
            Some(own) if *own != image.id => {
                terminal::progress(
                    "Keeping",
                    format!("the task's own image {}, though {name} is another now", own.short()),
                );
                Ok((own.to_string(), shelf.get(own)?))
            }
            _ => Ok((name, image)),
        }
    }

    /// Gives the files of the task's snapshot, after its hook.
    fn resume_from(&self, context: &Context, Resumed { snapshot, files }: &Resumed) -> Result<EngineImage> {
        if self.prepared.is_some() {
            context.note(problem!(Snapshot, "`--prepared` is not used: the task resumes from its snapshot"));
        }
        let when = &snapshot.created_at;
        terminal::progress(
            "Resuming",
            format!("{} with its files as they were at {when:.19}Z", snapshot.name),
        );
        Hook::Resume.run(&context.home, snapshot)?;
        Ok(files.clone())
    }

    fn describe(&self, mut record: Record) -> Record {
        let agent = &mut record.agent;
        let lists = [
            (&mut agent.models, &self.models),
            (&mut agent.mcp_servers, &self.mcp_servers),
            (&mut agent.tools, &self.tools),
        ];
        for (list, given) in lists {
            if !given.is_empty() {
                *list = given.iter().cloned().map(AgentItem::Plain).collect();
            }
        }
        let task = self.task.as_ref().map(|task| task.name.clone());
        Record { id: self.id.clone().unwrap_or_default(), task, owner: self.owner.clone(), ..record }
    }
}

impl Resumed {
    fn has_workspace(&self) -> bool {
        self.snapshot.has_workspace.unwrap_or(self.files.config.config.working_dir == WORKSPACE)
    }
}

//! `run`: from its flags to a `RunSpec`, and from the container to a snapshot.

use std::{path::PathBuf, time::Duration};

use clap::builder::NonEmptyStringValueParser;

use super::branch::Branch;
use super::conditions::Conditions;
use super::pool::Pool;
use super::snapshot::{self, Hook, Snapshot};
use super::spec::{RunSpec, own_streams};
use super::subject::Subject;
use super::unsaved::{Keep, Task};
use super::workspace::{self, Workspace};
use super::{Record, Store, going, prepared, record, secrets};
use crate::engine::Streams;
use crate::host::{self, terminal};
use crate::image::Context;
use crate::manifest::{Agent, AgentItem};
use crate::support::{Result, problem, usage};

#[derive(clap::Args)]
pub struct Request {
    #[command(flatten)]
    subject: Subject,
    /// The command, after `--`
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<String>,
    /// The record's id; by default, a random one
    #[arg(long, value_parser = record::parse_id)]
    id: Option<String>,
    /// Resume this task's snapshot, if it has one
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    task: Option<String>,
    /// Whose run, and whose snapshot, it is
    #[arg(long, env = "USER", hide_env_values = true)]
    owner: Option<String>,
    /// Keep the file system afterwards, as the task's snapshot
    #[arg(long, requires = "task", conflicts_with = "mount")]
    save: bool,
    /// How long the snapshot lasts
    #[arg(long, default_value = "7d", value_parser = humantime::parse_duration)]
    ttl: Duration,

    /// Copy this folder to /workspace, and start there
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Share the workspace instead of copying it, so that changes reach the folder
    #[arg(long, requires = "workspace")]
    mount: bool,
    /// Copy the workspace without what git ignores
    #[arg(long, requires = "workspace", conflicts_with = "mount")]
    no_ignored: bool,
    /// Make what the run changed a commit on this new branch. Implies --no-ignored
    #[arg(long, value_name = "NAME", requires = "workspace", conflicts_with = "mount")]
    branch: Option<String>,
    /// Print the run's id, and return while it goes on
    #[arg(long, short)]
    detach: bool,
    #[arg(long = going::DETACHED, hide = true)]
    detached_as: Option<String>,
    /// Start from what `prepare` saved under this key
    #[arg(long, value_name = "KEY")]
    prepared: Option<String>,
    /// For the record, instead of the manifest's models
    #[arg(long)]
    model: Vec<String>,
    /// For the record, instead of the manifest's MCP servers
    #[arg(long, value_name = "NAME@VERSION")]
    mcp_server: Vec<String>,
    /// For the record, instead of the manifest's tools
    #[arg(long)]
    tool: Vec<String>,
    #[command(flatten)]
    conditions: Conditions,
}

impl Request {
    /// Whether [`Self::run`] returns while the run goes on.
    pub fn detaches(&self) -> bool {
        self.detach && self.detached_as.is_none()
    }

    pub fn run(&self, context: &Context) -> Result<Record> {
        if !Pool::all(context)?.is_empty() {
            context.engine.prefer_socket();
        }
        let conditions = self.subject.conditions(context, &self.conditions)?;
        let secrets = secrets::read(&conditions.secret)?;
        if self.detaches() {
            // Here, where a build or a pull can be watched.
            self.subject.obtain(context, &conditions.network)?;
            return going::detach(context, &self.id.clone().unwrap_or_else(record::new_id));
        }
        let (asked_at, store, engine) = (host::now(), Store::open(context)?, &context.engine);
        let saved_task = if self.save { self.task.as_deref() } else { None };
        let _claim = saved_task.map(|task| store.claim_task(task)).transpose()?;
        let resume = |task| snapshot::resumable(&store, task, self.owner.as_deref());
        let snapshot = self.task.as_deref().map_or(Ok(None), resume)?;
        let resumed = snapshot.as_ref().map(|snapshot| engine.image(snapshot.id.as_str())).transpose()?;
        let holds_workspace = snapshot.as_ref().zip(resumed.as_ref()).is_some_and(|(snapshot, files)| {
            snapshot.has_workspace.unwrap_or(files.raw_settings["WorkingDir"] == "/workspace")
        });
        let workspace = self.workspace(context, holds_workspace)?;
        let (mut name, mut image) = self.subject.obtain(context, &conditions.network)?;
        Pool::note_if_outdated(context, &self.subject.name, &image.id)?;
        if let Some(Snapshot { image_id, .. }) = &snapshot
            && *image_id != image.id
        {
            // A class is built anew with every commit; the task goes on with the image that it began on.
            terminal::progress(
                "Keeping",
                format!("the task's own image {}, though {name} is another now", image_id.short()),
            );
            (name, image) = (image_id.to_string(), engine.image(image_id.as_str())?);
        }
        let start = match (resumed, &self.prepared) {
            (Some(resumed), key) => {
                context.note_all(key.iter().map(|_| {
                    problem!(Snapshot, "`--prepared` is not used: the task resumes from its snapshot")
                }));
                resumed
            }
            (None, Some(key)) => prepared::start(context, &store, key, (&name, &image), workspace.as_ref())?,
            (None, None) => image.clone(),
        };
        if let Some(snapshot) = &snapshot {
            terminal::progress(
                "Resuming",
                format!("{} with its files as they were at {:.19}Z", snapshot.name, snapshot.created_at),
            );
            Hook::Resume.run(&context.home, snapshot)?;
        } else if let Some(task) = &self.task {
            terminal::progress("Starting", format!("{task} afresh: it has no snapshot"));
        }

        let record = self.describe(Record::new(&name, &image, asked_at)?);
        let streams = if self.detach { Streams::Detached } else { own_streams(context) };
        let spec = RunSpec { start, command: self.command.clone(), conditions, secrets, workspace, streams };
        let task = saved_task.map(|task| Task {
            name: task.to_owned(),
            owner: self.owner.clone(),
            ttl: self.ttl,
            image: image.id,
            has_workspace: holds_workspace || spec.workspace.is_some(),
            is_first: snapshot.is_none(),
        });
        spec.record(
            context,
            &store,
            record,
            Keep { task, changes: true, branch: self.branch.as_deref() },
            None,
        )
    }

    /// A copy would overwrite the work in a snapshot that holds a workspace.
    fn workspace(&self, context: &Context, is_in_snapshot: bool) -> Result<Option<Workspace>> {
        let Some(given) = &self.workspace else { return Ok(None) };
        let folder = workspace::find(context, given)?;
        if self.mount {
            Ok(Some(Workspace::shared(folder)))
        } else if is_in_snapshot && self.branch.is_some() {
            Err(usage(
                "the task resumes with the workspace in its snapshot, so no branch can be made",
                "leave out `--task` or `--branch`",
            ))
        } else if is_in_snapshot {
            let note = problem!(
                Snapshot,
                "{} is not copied: the task resumes with the workspace in its snapshot",
                given.display()
            );
            context.note(note.hint("to start from the folder, `sandcast snapshots drop` the task first"));
            Ok(None)
        } else if self.no_ignored || self.branch.is_some() {
            self.branch.iter().try_for_each(|name| Branch::vet(name, &folder))?;
            Workspace::unignored(folder).map(Some)
        } else {
            Workspace::copy_of(folder).map(Some)
        }
    }

    fn describe(&self, mut record: Record) -> Record {
        let Agent { models, mcp_servers, tools } = &mut record.agent;
        for (list, given) in [(models, &self.model), (mcp_servers, &self.mcp_server), (tools, &self.tool)] {
            if !given.is_empty() {
                *list = given.iter().cloned().map(AgentItem::Plain).collect();
            }
        }
        let id = self.id.clone().or(self.detached_as.clone()).unwrap_or_default();
        Record { id, task: self.task.clone(), owner: self.owner.clone(), ..record }
    }
}

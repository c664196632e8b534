//! `run`: from its flags to a `RunSpec`, and from the container to a snapshot.

use std::{path::PathBuf, time::Duration};

use super::conditions::Conditions;
use super::save::Save;
use super::snapshot::{self, Hook, Snapshot};
use super::spec::{RunSpec, own_streams};
use super::store::Purpose;
use super::subject::Subject;
use super::workspace::{self, Workspace};
use super::{Record, Store, prepared, secrets};
use crate::host::{self, terminal};
use crate::image::Context;
use crate::manifest::{Agent, AgentItem};
use crate::support::Result;

#[derive(clap::Args)]
pub struct Request {
    #[command(flatten)]
    subject: Subject,
    /// The command, after `--`
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<String>,
    /// The record's id; by default, a random one
    #[arg(long)]
    id: Option<String>,
    /// Resume this task's snapshot, if it has one
    #[arg(long)]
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
    /// Give the command this variable of yours; it is kept out of the record and the snapshot
    #[arg(long, value_name = "NAME")]
    secret: Vec<String>,
    /// Copy this folder to /workspace, and start there
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Share the workspace instead of copying it, so that changes reach the folder
    #[arg(long, requires = "workspace")]
    mount: bool,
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
    pub fn run(&self, context: &Context) -> Result<Record> {
        let (asked_at, store, engine) = (host::now(), Store::open(context)?, &context.engine);
        let saved_task = if self.save { self.task.as_deref() } else { None };
        let _claim = saved_task.map(|task| store.claim_task(task)).transpose()?;
        let resume = |task| snapshot::resumable(&store, task, self.owner.as_deref());
        let snapshot = self.task.as_deref().map_or(Ok(None), resume)?;
        let workspace =
            match self.workspace.as_ref().map(|given| workspace::find(context, given)).transpose()? {
                Some(folder) if self.mount => Some(Workspace { folder, copied: None }),
                Some(folder) if snapshot.is_none() => Some(Workspace::copy_of(folder)?),
                _ => None,
            };
        let (secrets, (mut name, mut image)) =
            (secrets::read(&self.secret)?, self.subject.obtain(context, &self.conditions.network)?);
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
        let start = match (&snapshot, &self.prepared) {
            (Some(snapshot), _) => engine.image(snapshot.id.as_str())?,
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
        let (command, conditions) = (self.command.clone(), self.conditions.clone());
        let spec = RunSpec { start, command, conditions, secrets, workspace, streams: own_streams(context) };
        let Some(task) = saved_task else { return spec.record(context, &store, record) };
        spec.record_then(context, &store, record, |container, _| {
            terminal::progress("Saving", task);
            let save = Save { spec: &spec, image: &image };
            let saved = save.save(engine, container, |id, _| {
                let (owner, expires_at) = (self.owner.clone(), Some(host::time_from_now(self.ttl, true)));
                let saved = Snapshot { owner, expires_at, ..Snapshot::new(task, id, &image) };
                store.put_snapshot(Purpose::Task, &saved).map(|()| saved)
            })?;
            if snapshot.is_none() {
                Hook::Create.run(&context.home, &saved)?;
            }
            Hook::Pause.run(&context.home, &saved)
        })
    }

    fn describe(&self, mut record: Record) -> Record {
        let Agent { models, mcp_servers, tools } = &mut record.agent;
        for (list, given) in [(models, &self.model), (mcp_servers, &self.mcp_server), (tools, &self.tool)] {
            if !given.is_empty() {
                *list = given.iter().cloned().map(AgentItem::Plain).collect();
            }
        }
        let id = self.id.clone().unwrap_or(record.id);
        Record { id, task: self.task.clone(), owner: self.owner.clone(), ..record }
    }
}

use std::path::PathBuf;
use std::time::Duration;

use super::outcome::Outcome;
use crate::engine::{Container, Engine, EngineImage};
use crate::host::{self, terminal};
use crate::manifest::AgentItem;
use crate::project::context::Context;
use crate::run::record::{Conditions, Frozen, Record};
use crate::run::snapshot::{self, Hook};
use crate::run::store::{Shelf, Store};
use crate::run::{self, Launch, Subject};
use crate::support::diagnostic::{Code, Diagnostic, Result};

/// Run one command in a fresh container, and keep a record of it
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast run sandbox --workspace . --task fix-42 --save -- make test")]
pub struct Run {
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
    /// Start from what `prepare` froze under this key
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

impl Run {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        Ok(run::outcome(self.attempt(context)))
    }

    fn attempt(&self, context: &Context) -> Result<Record> {
        let (asked_at, store) = (host::now(), Store::open()?);
        let _claim =
            self.task.as_ref().filter(|_| self.save).map(|task| store.claim_task(task)).transpose()?;
        let snapshot = self
            .task
            .as_ref()
            .map(|task| snapshot::resumable(&store, task, self.owner.as_deref()))
            .transpose()?
            .flatten();
        let workspace = run::workspace_folder(context, self.workspace.as_ref())?;
        let (mut name, mut image) = self.subject.obtain(context, &self.conditions.network)?;
        if let Some(snapshot) = snapshot.as_ref().filter(|snapshot| snapshot.image_id != image.id) {
            // A class is built anew with every commit; the task goes on with the image that it began on.
            terminal::progress(
                "Keeping",
                format!("the task's own image {}, though {name} is another now", snapshot.image_id.short()),
            );
            (name, image) = (snapshot.image_id.to_string(), Engine::new().image(snapshot.image_id.as_str())?);
        }
        let prepared = self.prepared.as_ref().filter(|_| snapshot.is_none()).map(|key| {
            store.frozen(Shelf::Prepared, key)?.filter(|prepared| prepared.image_id == image.id).ok_or_else(
                || {
                    Diagnostic::new(
                        Code::Snapshot,
                        format!("nothing was prepared on {name} under the key {key}"),
                    )
                    .hint("run `sandcast prepare` on this image")
                    .refused()
                },
            )
        });
        let start = snapshot.clone().or(prepared.transpose()?);

        let mut record = run::new_record(&name, &image, &self.command, &self.conditions, asked_at)?;
        for (list, given) in [
            (&mut record.agent.models, &self.model),
            (&mut record.agent.mcp_servers, &self.mcp_server),
            (&mut record.agent.tools, &self.tool),
        ] {
            if !given.is_empty() {
                *list = given.iter().cloned().map(AgentItem::Plain).collect();
            }
        }
        let (id, snapshot_id) = (self.id.clone().unwrap_or(record.id.clone()), start.map(|start| start.id));
        let record = Record {
            id,
            snapshot: snapshot_id,
            task: self.task.clone(),
            owner: self.owner.clone(),
            secrets: self.secret.clone(),
            ..record
        };
        if let Some(snapshot) = &snapshot {
            terminal::progress(
                "Resuming",
                format!("{} with its files as they were at {:.19}Z", snapshot.name, snapshot.created_at),
            );
            Hook::Resume.run(snapshot)?;
        } else if let Some(task) = &self.task {
            terminal::progress("Starting", format!("{task} afresh: it has no snapshot"));
        }
        let workspace = workspace.filter(|_| snapshot.is_none() || self.mount);
        let launch = Launch {
            record,
            image: &image,
            workspace,
            is_mounted: self.mount,
            owns_stdout: !context.is_json,
        };
        match self.task.as_ref().filter(|_| self.save) {
            Some(task) => launch.run_then(&store, |container, _| {
                self.save(task, container, &image, &store, snapshot.is_none())
            }),
            None => launch.run(&store),
        }
    }

    fn save(
        &self,
        task: &str,
        container: Container,
        image: &EngineImage,
        store: &Store,
        is_first: bool,
    ) -> Result<()> {
        terminal::progress("Saving", task);
        let saved = snapshot::freeze(container, image, &self.secret, |id| {
            let saved = Frozen {
                name: task.to_owned(),
                owner: self.owner.clone(),
                id,
                image_id: image.id.clone(),
                created_at: host::now(),
                expires_at: Some(host::time_from_now(self.ttl, true)),
            };
            store.shelve(Shelf::Snapshots, &saved).map(|()| saved)
        })?;
        if is_first {
            Hook::Create.run(&saved)?;
        }
        Hook::Pause.run(&saved)
    }
}

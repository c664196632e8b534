use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use sandcast_core::cli::Outcome;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use super::console::Stdio;
use super::detach::{self, Detached};
use super::flags::SiteFlags;
use super::flags::{self, ConditionFlags, SourceFlags};
use super::outcome;
use crate::run::Caller;
use crate::run::command::{Request, TaskRequest, WorkspaceUse};
use crate::sandbox::record;
use crate::service::new_run_id;
use crate::workspace::Selection;

/// Run one command in a fresh container, and keep a record of it
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast run sandbox --workspace . --branch fix --secret API_KEY@api.example.com -- agent"
)]
pub struct Run {
    #[command(flatten)]
    source: SourceFlags,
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
    #[arg(long, default_value = "7d", value_parser = sandcast_core::support::units::parse_duration)]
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
    #[arg(long = detach::FLAG, hide = true)]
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
    conditions: ConditionFlags,
    #[command(flatten)]
    site: SiteFlags,
}

impl Run {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        self.site.choose(context);
        let request = self.request();
        let variables = flags::variables();
        if let Some(id) = &self.detached_as {
            let console = Detached::new(context, id);
            return Ok(outcome::of_run(request.run(context, &Caller { variables, console: &console })));
        }
        let console = Stdio::of(context);
        let caller = Caller { variables, console: &console };
        if !self.detach {
            return Ok(outcome::of_run(request.run(context, &caller)));
        }
        // A build or a pull happens here, where it can be watched.
        let id = self.id.clone().unwrap_or_else(new_run_id);
        Ok(match request.warm_up(context, &caller).and_then(|()| detach::start(context, &id)) {
            Ok(record) => Outcome::new(&record, format!("{id}\n")),
            failed => outcome::of_run(failed),
        })
    }

    fn request(&self) -> Request {
        let how = match &self.branch {
            _ if self.mount => WorkspaceUse::Mount,
            Some(name) => WorkspaceUse::Branch(name.clone()),
            None if self.no_ignored => WorkspaceUse::Copy(Selection::Unignored),
            None => WorkspaceUse::Copy(Selection::All),
        };
        let save_for = if self.save { Some(self.ttl) } else { None };
        Request {
            source: self.source.source(),
            command: self.command.clone(),
            conditions: self.conditions.conditions(),
            id: self.id.clone().or(self.detached_as.clone()),
            owner: self.owner.clone(),
            task: self.task.clone().map(|name| TaskRequest { name, save_for }),
            workspace: self.workspace.clone().map(|folder| (folder, how)),
            prepared: self.prepared.clone(),
            models: self.model.clone(),
            mcp_servers: self.mcp_server.clone(),
            tools: self.tool.clone(),
        }
    }
}

use std::io::IsTerminal;
use std::path::PathBuf;

use sandcast_core::cli::Outcome;
use sandcast_core::host::terminal;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use super::console::Stdio;
use super::flags::SiteFlags;
use super::flags::{self, ConditionFlags};
use crate::run::Caller;
use crate::run::replay::Request;

/// Boot the exact image of a past run, under its recorded conditions
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast replay 3f9c2a61d0be --shell\n\nA record from elsewhere grants no condition: its replay has the defaults and your own flags."
)]
pub struct Replay {
    /// The run's id, as `sandcast records list` shows it
    id: String,
    /// Instead of the recorded command
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
    /// Run a shell instead of the recorded command
    #[arg(long, conflicts_with = "command")]
    shell: bool,
    /// Another repository that may have the recorded digest
    #[arg(long, value_name = "REPOSITORY")]
    from: Option<String>,
    /// A checkout of the recorded commit, to copy to /workspace
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Give it again the hosts, ports, sudo and variables of yours that it had, if this store started it
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    conditions: ConditionFlags,
    #[command(flatten)]
    site: SiteFlags,
}

impl Replay {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        self.site.choose(context);
        let command = match &self.command[..] {
            _ if self.shell => Some(vec!["sh".to_owned()]),
            [] => None,
            given => Some(given.to_vec()),
        };
        let agrees = |flags: &str| {
            Ok(self.yes
                || (std::io::stdin().is_terminal() && terminal::agrees(&format!("Give it again: {flags}?"))?))
        };
        let request = Request {
            id: self.id.clone(),
            command,
            from: self.from.clone(),
            workspace: self.workspace.clone(),
            conditions: self.conditions.conditions(),
            agrees: &agrees,
        };
        let console = Stdio::of(context);
        Ok(super::outcome::of_run(
            request.replay(context, &Caller { variables: flags::variables(), console: &console }),
        ))
    }
}

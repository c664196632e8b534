use std::path::PathBuf;
use std::time::Duration;

use sandcast_core::cli::Outcome;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use super::console::Stdio;
use super::flags::SiteFlags;
use super::flags::{self, ConditionFlags, SourceFlags};
use crate::run::Caller;
use crate::run::prepared::Request;

/// Run a set-up command once, and print the key by which `run --prepared` starts from it
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast prepare resident --workspace . --network bridge --max-age 30m -- pnpm install"
)]
pub struct Prepare {
    #[command(flatten)]
    source: SourceFlags,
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
    #[arg(long, value_parser = sandcast_core::support::units::parse_duration)]
    max_age: Option<Duration>,
    /// Only print the key
    #[arg(long)]
    key_only: bool,

    #[command(flatten)]
    conditions: ConditionFlags,
    #[command(flatten)]
    site: SiteFlags,
}

impl Prepare {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        self.site.choose(context);
        let request = Request {
            source: self.source.source(),
            command: self.command.clone(),
            conditions: self.conditions.conditions(),
            workspace: self.workspace.clone(),
            lockfiles: self.lockfile.clone(),
            max_age: self.max_age,
            is_key_only: self.key_only,
        };
        let console = Stdio::diverted();
        let prepared =
            request.prepare(context, &Caller { variables: flags::variables(), console: &console })?;
        Ok(Outcome::new(&prepared, format!("{}\n", prepared.key)))
    }
}

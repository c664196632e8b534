use std::time::Duration;

use sandcast_core::cli::Outcome;
use sandcast_core::project::settings::run;
use sandcast_core::support::{Result, units};
use sandcast_guest::protocol::Spawn;
use sandcast_images::image::Context;

use super::console::Stdio;
use super::flags::OwnerFlag;
use super::outcome;
use crate::run::sandbox::Sandboxes;
use crate::sandbox::record::exit_code;
use crate::sandbox::spec::resolve_variables;

/// Run another command in a sandbox, or in a run that is going on
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast exec fix-42 -- bash")]
pub struct Exec {
    /// The sandbox's name, or the run's id
    id: String,
    /// The command, after `--`
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<String>,
    /// Instead of the run's user
    #[arg(long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Start in this folder. A relative one counts from the run's own
    #[arg(long, value_name = "DIR")]
    workdir: Option<String>,
    /// A variable on top of the run's. A NAME alone passes on yours
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = run::variable)]
    env: Vec<String>,
    /// End it after this long, with the exit code 124
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| units::parse_duration(&run::timeout(text)?))]
    timeout: Option<Duration>,
    #[command(flatten)]
    owner: OwnerFlag,
}

impl Exec {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        Ok(outcome::of_command(self.exec(context)))
    }

    fn exec(&self, context: &Context) -> Result<i32> {
        let sandboxes = self.owner.sandboxes(context)?;
        let Sandboxes { service, variables, .. } = &sandboxes;
        let spawn = Spawn {
            command: self.command.clone(),
            user: self.user.clone(),
            workdir: self.workdir.clone(),
            env: resolve_variables(&self.env, variables),
            timeout: self.timeout,
            ..Spawn::default()
        };
        let console = Stdio::of(context).ending_with_signals();
        let record = service.store.get(&self.id)?;
        service.exec(&record, &sandboxes.guest_of(&record.id)?, spawn, variables, &console).map(exit_code)
    }
}

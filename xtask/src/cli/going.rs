use serde_json::json;

use super::outcome::Outcome;
use crate::image::Context;
use crate::run::going;
use crate::support::Result;

/// Run another command in a run that is going on
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast exec fix-42 -- bash")]
pub struct Exec {
    /// The run's id
    id: String,
    /// The command, after `--`
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<String>,
}

/// Print the output of a run, going on or ended
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast logs fix-42 --follow")]
pub struct Logs {
    /// The run's id
    id: String,
    /// Go on printing until the run ends
    #[arg(long, short)]
    follow: bool,
}

/// End a run: TERM, and after ten seconds KILL. Its changes are kept
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast stop fix-42")]
pub struct Stop {
    /// The run's id
    id: String,
}

impl Exec {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        Ok(match going::exec(context, &self.id, &self.command) {
            Ok(code) => Outcome::new(&json!({ "exitCode": code }), String::new()).exiting(code as u8),
            Err(failure) => Outcome::from(failure).exiting(super::outcome::OWN_FAILURE),
        })
    }
}

impl Logs {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        going::logs(context, &self.id, self.follow).map(|()| Outcome::document(String::new()))
    }
}

impl Stop {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        going::stop(context, &self.id)
            .map(|record| Outcome::new(&record, format!("{} has ended\n", record.id)))
    }
}

use std::time::Duration;

use sandcast_core::cli::Outcome;
use sandcast_core::host::terminal;
use sandcast_core::support::text::wrote;
use sandcast_core::support::{Result, Verdict, units};
use sandcast_images::image::Context;
use serde_json::json;

use super::console::Stdio;
use super::flags::SiteFlags;
use super::flags::{ConditionFlags, OwnerFlag};
use super::{attach, outcome};
use crate::agent::{AtWork, Consent, Request};
use crate::run::sandbox::{Sandboxes, new_name};
use crate::run::transcript::Transcript;
use crate::sandbox::named::parse_name;
use crate::sandbox::record::exit_code;
use crate::service::Console;
use crate::service::named::{self, join_terminal};

/// Put an agent to work on this repository, in a sandbox, and get a branch
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast agent codex 'fix the failing tests' --name fix")]
pub struct Agent {
    /// codex, aider, claude, gemini, or one of your own
    agent: String,
    /// What it is to do. With no prompt, you talk to it
    prompt: Option<String>,
    /// More for the agent's own command line, after `--`
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<String>,
    /// The sandbox's name. The same name again goes on with the conversation and the branch
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// The new branch that gets the work [default: sandcast/NAME]
    #[arg(long)]
    branch: Option<String>,
    /// Use this class of the project's, instead of one that is made for the repository
    #[arg(long)]
    class: Option<String>,
    /// Put the class that is made into the repository. With no prompt, that is all
    #[arg(long, conflicts_with = "class")]
    write: bool,
    /// Build the class on this base
    #[arg(long, value_name = "IMAGE|bootstrap")]
    base: Option<String>,
    /// Agree to the plan
    #[arg(long, short)]
    yes: bool,
    /// Print the sandbox's name, and return while the agent works
    #[arg(long, short)]
    detach: bool,
    /// How long the sandbox lasts after it was last used
    #[arg(long, default_value = "7d", value_parser = units::parse_duration)]
    ttl: Duration,
    #[command(flatten)]
    owner: OwnerFlag,
    #[command(flatten)]
    conditions: ConditionFlags,
    #[command(flatten)]
    site: SiteFlags,
}

impl Agent {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        self.site.choose(context);
        let request = self.request();
        if self.write {
            let written = request.write(context)?;
            if self.prompt.is_none() {
                return Ok(Outcome::new(&json!({ "written": written }), wrote(&written)));
            }
            terminal::progress("Wrote", written.join(", "));
        }
        let sandboxes = self.owner.sandboxes(context)?;
        let console = Stdio::of(context).visiting();
        let name = &request.name;
        let AtWork { guest, terminal, arrival, branch } = request.start(&sandboxes, console.terminal())?;
        let at_work = json!({ "name": name, "branch": branch });
        if self.detach {
            return Ok(Outcome::new(&at_work, format!("{name}\n")));
        }
        if !context.is_json {
            terminal::verdict(&Verdict { findings: Vec::new(), notes: context.take_notes() });
        }
        terminal::progress("Working", format!("in the sandbox {name}, for the branch {branch}"));
        let ended = if console.terminal().is_some() {
            join_terminal(&guest, terminal, arrival, &console)?
        } else {
            let transcript = Transcript::default();
            let ended = join_terminal(&guest, terminal, arrival, &transcript)?;
            transcript.finish();
            ended
        };
        let Some(exit) = ended else {
            attach::say_left(name);
            return Ok(Outcome::new(&at_work, String::new()));
        };
        self.conclude(&sandboxes, name, exit_code(exit))
    }

    /// Ends with the branch and its commits, and exits as the agent did.
    fn conclude(&self, sandboxes: &Sandboxes, name: &str, code: i32) -> Result<Outcome> {
        let turn = sandboxes.turn(name)?;
        turn.await_exit()?;
        let outcome = outcome::of_sync(turn.sync()?, json!({ "name": name, "exitCode": code }));
        let refusals = named::refusals(&turn.named()?, &sandboxes.service.store.get(name)?);
        let next = format!(
            "`sandcast agent {} PROMPT --name {name}` goes on, and `sandcast sandbox remove {name}` ends it",
            self.agent
        );
        terminal::progress("Ended", format!("with {code}; {next}"));
        let outcome = outcome.with_notes(Vec::from_iter(refusals));
        Ok(if code == 0 { outcome } else { outcome.exiting(code as u8) })
    }

    fn request(&self) -> Request {
        Request {
            agent: self.agent.clone(),
            prompt: self.prompt.clone(),
            arguments: self.arguments.clone(),
            name: self.name.clone().unwrap_or_else(|| new_name(&self.agent)),
            class: self.class.clone(),
            base: self.base.clone(),
            branch: self.branch.clone(),
            ttl: self.ttl,
            conditions: self.conditions.conditions(),
            consent: if self.yes { Consent::Given } else { Consent::Ask },
        }
    }
}

//! The command line: which command to run, and how its outcome is printed.

mod add;
mod agent;
mod attach;
mod audit;
mod changes;
mod cold_start;
mod completions;
mod console;
mod copy;
mod detach;
mod diff;
mod doctor;
mod exec;
mod fit;
mod flags;
mod help;
mod hot;
mod html_report;
mod import;
mod init;
mod inspect;
mod lock;
mod logs;
mod mcp;
mod new;
mod outcome;
mod outdated;
mod plan;
mod pool;
mod prepare;
mod prune;
mod record_filter;
mod records;
mod remove;
mod replay;
mod reproduce;
mod run;
mod sandbox;
mod sbom;
mod schema;
mod serve;
mod snapshots;
mod stop;
mod tables;
mod vendor;
mod verify;
mod wait;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Subcommand};
use sandcast_core::cli::{Check, Outcome, Pins, Render};
use sandcast_core::support::Result;
use sandcast_images::cli::{CheckImage, Images, execute};
use sandcast_images::image::Context;

use crate::run::past_images;

type Cli = sandcast_core::cli::Cli<Command>;

/// Makes the commands, their groups in the help, and the call of each, of one list.
macro_rules! commands {
    ($($job:literal $example:literal { $($name:ident($verb:path),)* })*) => {
        #[derive(Subcommand)]
        enum Command {
            $($($name($verb),)*)*
        }

        const GROUPS: &[help::Group] =
            &[$(help::Group { job: $job, example: $example, commands: [$(stringify!($name)),*].len() },)*];

        fn dispatch(command: &Command, context: &Context) -> Result<Outcome> {
            match command {
                $($(Command::$name(verb) => verb.run(context),)*)*
            }
        }
    };
}

commands! {
    "Every day, to run sandboxes" "sandcast agent codex 'fix the failing tests'" {
        Agent(agent::Agent), Sandbox(sandbox::Sandbox), Run(run::Run), Exec(exec::Exec), Logs(logs::Logs),
        Serve(serve::Serve), Mcp(mcp::Mcp),
    }
    "Every day, to make images" "sandcast new dev && sandcast add dev conda nodejs=22" {
        New(new::New), Add(add::Add), Remove(remove::Remove), Render(Render), Check(Check), CheckImage(CheckImage),
        Lock(lock::LockCommand), Outdated(outdated::Outdated), Images(Images),
    }
    "Less often, for sandboxes" "sandcast pool dev --size 2" {
        Changes(changes::Changes), Events(logs::Events), Wait(wait::Wait), Stop(stop::Stop), Pool(pool::Pool),
        Snapshots(snapshots::Snapshots), Prepare(prepare::Prepare), Verify(verify::Verify),
        Supervise(sandbox::Supervise), Refill(pool::Refill),
    }
    "Less often, for images" "sandcast import Dockerfile --class dev" {
        Import(import::Import), Pins(Pins), Vendor(vendor::Vendor), Hot(hot::Hot), ColdStart(cold_start::ColdStart),
        Fit(fit::Fit), Reproduce(reproduce::Reproduce), Init(init::Init), Plan(plan::Plan), Copy(copy::Copy),
    }
    "Less often, to look inside" "sandcast audit dev" {
        Audit(audit::Audit), Inspect(inspect::Inspect), Why(why::Why), Diff(diff::Diff), Report(html_report::Report),
        Sbom(sbom::Sbom), Records(records::Records), Replay(replay::Replay),
    }
    "Less often, for this machine" "sandcast doctor" {
        Doctor(doctor::Doctor), Prune(prune::Prune), Schema(schema::Schema), Completions(completions::Completions),
    }
}

pub fn main() -> ExitCode {
    let mut program = help::grouped(Cli::command(), GROUPS);
    let cli = program
        .try_get_matches_from_mut(std::env::args_os())
        .and_then(|matches| Cli::from_arg_matches(&matches))
        .unwrap_or_else(|error| help::suggesting_sandbox(error, &program).exit());
    execute(&cli, past_images::image_of_run, dispatch)
}

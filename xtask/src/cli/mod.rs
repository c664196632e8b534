//! The command line: which command to run, and how its outcome is printed.

pub mod add;
pub mod check;
pub mod check_image;
pub mod cold_start;
pub mod copy;
pub mod diff;
pub mod fit;
pub mod html_report;
pub mod images;
pub mod import;
pub mod init;
pub mod inspect;
pub mod lock;
pub mod new;
pub mod outcome;
pub mod pins;
pub mod plan;
pub mod prepare;
pub mod prune;
pub mod records;
pub mod remove;
pub mod render;
pub mod replay;
pub mod reproduce;
pub mod run;
pub mod sbom;
pub mod schema;
pub mod snapshots;
pub mod vendor;
pub mod verify;
pub mod why;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use outcome::Outcome;

use crate::host::{terminal, undo};
use crate::project::context::Context;
use crate::support::diagnostic::{Code, Diagnostic, Failure, Result, Verdict, print};

/// The container images that coding agents run in, from a short manifest.
#[derive(Parser)]
#[command(name = "sandcast", version, after_help = AFTER_HELP, max_term_width = 110)]
struct Cli {
    /// Start from this folder instead of the current one
    #[arg(short = 'C', global = true, value_name = "DIR", help_heading = "Global options")]
    folder: Option<PathBuf>,
    /// Print one JSON document instead of text
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
An IMAGE is docker://REF, docker-daemon:REF, docker-archive:FILE, oci:DIR, run:ID for the image of a
recorded run, or a bare reference: the engine's image if it has one, else the registry's.

Exit codes: 0 done; 1 a check or gate said no; 2 wrong input or usage; 3 something outside failed.
`run` and `replay` pass on the command's code, and use 125 for their own failures.";

#[derive(Subcommand)]
enum Command {
    New(new::New),
    Import(import::Import),
    Add(add::Add),
    Remove(remove::Remove),
    Render(render::Render),
    Check(check::Check),
    CheckImage(check_image::CheckImage),
    Pins(pins::Pins),
    Inspect(inspect::Inspect),
    Why(why::Why),
    Diff(diff::Diff),
    Report(html_report::Report),
    Sbom(sbom::Sbom),
    ColdStart(cold_start::ColdStart),
    Fit(fit::Fit),
    Lock(lock::LockCommand),
    Vendor(vendor::Vendor),
    Reproduce(reproduce::Reproduce),
    Images(images::Images),
    Init(init::Init),
    Plan(plan::Plan),
    Copy(copy::Copy),
    Run(run::Run),
    Records(records::Records),
    Replay(replay::Replay),
    Snapshots(snapshots::Snapshots),
    Prepare(prepare::Prepare),
    Verify(verify::Verify),
    Prune(prune::Prune),
    Schema(schema::Schema),
    /// Print shell completions
    #[command(
        after_help = "Example: sandcast completions bash > ~/.local/share/bash-completion/completions/sandcast"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = dispatch(&cli).unwrap_or_else(Outcome::from);
    let printed = print(&outcome, cli.json);
    ExitCode::from(
        printed.map_or_else(|failure| Outcome::from(failure).exit_code(), |()| outcome.exit_code()),
    )
}

fn dispatch(cli: &Cli) -> Result<Outcome> {
    undo::watch_signals()?;
    let start = cli.folder.clone().unwrap_or(".".into());
    let folder = start.canonicalize().ok().filter(|folder| folder.is_dir()).ok_or_else(|| {
        Diagnostic::new(Code::Usage, format!("{} is not a folder", start.display()))
            .hint("check the value of `-C`")
            .invalid()
    })?;
    let context = &Context::new(folder, cli.json);
    let outcome = match &cli.command {
        Command::Render(command) => command.run(context),
        Command::Check(command) => command.run(context),
        Command::CheckImage(command) => command.run(context),
        Command::Pins(command) => command.run(context),
        Command::Schema(command) => Ok(command.run()),
        Command::Inspect(command) => command.run(context),
        Command::Diff(command) => command.run(context),
        Command::Why(command) => command.run(context),
        Command::Report(command) => command.run(context),
        Command::Sbom(command) => command.run(context),
        Command::Images(command) => command.run(context),
        Command::Init(command) => command.run(context),
        Command::Plan(command) => command.run(context),
        Command::Copy(command) => command.run(context),
        Command::ColdStart(command) => command.run(context),
        Command::Fit(command) => command.run(context),
        Command::New(command) => command.run(context),
        Command::Add(command) => command.run(context),
        Command::Remove(command) => command.run(context),
        Command::Import(command) => command.run(context),
        Command::Lock(command) => command.run(context),
        Command::Vendor(command) => command.run(context),
        Command::Reproduce(command) => command.run(context),
        Command::Run(command) => command.run(context),
        Command::Records(command) => command.run(context),
        Command::Replay(command) => command.run(context),
        Command::Snapshots(command) => command.run(context),
        Command::Prepare(command) => command.run(context),
        Command::Verify(command) => command.run(context),
        Command::Prune(command) => command.run(context),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "sandcast", &mut script);
            Ok(Outcome::document(String::from_utf8_lossy(&script).into_owned()))
        }
    };
    Ok(outcome?.with_notes(context.notes.take()))
}

fn print(outcome: &Outcome, as_json: bool) -> Result<()> {
    let document = outcome.to_json().filter(|_| as_json);
    let printed = terminal::result(document.as_deref().unwrap_or(&outcome.text)).map_err(Failure::from);
    let unwritten = printed.clone().err().map(Verdict::from).unwrap_or_default();
    for verdict in [&outcome.verdict, &unwritten] {
        print::human(verdict).iter().for_each(|text| terminal::diagnostic(text));
    }
    printed
}

//! The command line: which command to run, and how its outcome is printed.

mod add;
mod audit;
mod changes;
mod check;
mod check_image;
mod cold_start;
mod completions;
mod copy;
mod diff;
mod doctor;
mod fit;
mod going;
mod help;
mod hot;
mod html_report;
mod images;
mod import;
mod init;
mod inspect;
mod lock;
mod new;
mod outcome;
mod pins;
mod plan;
mod pool;
mod prepare;
mod prune;
mod records;
mod remove;
mod render;
mod replay;
mod reproduce;
mod run;
mod sbom;
mod schema;
mod snapshots;
mod vendor;
mod verify;
mod why;

use std::path::{Path, PathBuf};
use std::{process::ExitCode, sync::atomic::Ordering};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use outcome::Outcome;

use crate::engine::Engine;
use crate::host::{Home, Root, files, terminal, undo};
use crate::image::{Context, Registries};
use crate::run::kept;
use crate::support::{Failure, Result};

/// The container images that coding agents run in, from a short manifest.
#[derive(Parser)]
#[command(name = "sandcast", bin_name = "sandcast", version, after_help = AFTER_HELP, max_term_width = 110)]
struct Cli {
    /// Start from this folder instead of the current one
    #[arg(short = 'C', global = true, value_name = "DIR", help_heading = "Global options")]
    folder: Option<PathBuf>,
    /// Print one JSON document instead of text
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    /// Show what builds and pulls print, and every package of a built image
    #[arg(long, short, global = true, help_heading = "Global options")]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
A CLASS is one image of a project, described in manifests/<class>.json or .toml. An IMAGE is
docker://REF, docker-daemon:REF, docker-archive:FILE, oci:DIR, run:ID for the image of a recorded
run, or a bare reference: the engine's image if it has one, else the registry's.

Exit codes: 0 done; 1 a check or gate said no; 2 wrong input or usage; 3 something outside failed.
`run` and `replay` pass on the command's code, and use 125 for their own failures.";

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
    "Describe an image" "sandcast new dev && sandcast add dev conda nodejs=22" {
        New(new::New), Import(import::Import), Add(add::Add), Remove(remove::Remove), Render(render::Render),
        Lock(lock::LockCommand), Vendor(vendor::Vendor), Hot(hot::Hot),
    }
    "Prove it" "sandcast check-image dev" {
        Pins(pins::Pins), Check(check::Check), CheckImage(check_image::CheckImage), ColdStart(cold_start::ColdStart),
        Fit(fit::Fit), Reproduce(reproduce::Reproduce),
    }
    "Release it" "sandcast images --sign cosign.key" {
        Images(images::Images), Init(init::Init), Plan(plan::Plan), Copy(copy::Copy),
    }
    "Run in it" "sandcast run dev --workspace . --branch fix --allow git.example.com -- make fix" {
        Run(run::Run), Changes(changes::Changes), Exec(going::Exec), Logs(going::Logs), Stop(going::Stop),
        Pool(pool::Pool), Tend(pool::Tend), Snapshots(snapshots::Snapshots), Prepare(prepare::Prepare), Verify(verify::Verify),
    }
    "Audit it" "sandcast audit dev" {
        Audit(audit::Audit), Inspect(inspect::Inspect), Why(why::Why), Diff(diff::Diff), Report(html_report::Report),
        Sbom(sbom::Sbom), Records(records::Records), Replay(replay::Replay),
    }
    "Look after this machine" "sandcast doctor" {
        Doctor(doctor::Doctor), Prune(prune::Prune), Schema(schema::Schema), Completions(completions::Completions),
    }
}

pub fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&help::grouped(Cli::command(), GROUPS).get_matches())
        .unwrap_or_else(|error| error.exit());
    let outcome = start(&cli).map_or_else(Outcome::from, |context| {
        dispatch(&cli.command, &context).unwrap_or_else(Outcome::from).with_notes(context.take_notes())
    });
    let document = if cli.json { outcome.to_json() } else { None };
    let unprinted = terminal::result(document.as_deref().unwrap_or(&outcome.text)).err();
    let unprinted = unprinted.map(|error| Outcome::from(Failure::from(error)));
    [&outcome].into_iter().chain(&unprinted).for_each(|outcome| terminal::verdict(&outcome.verdict));
    ExitCode::from(unprinted.unwrap_or(outcome).exit_code())
}

fn start(cli: &Cli) -> Result<Context> {
    undo::watch_signals()?;
    terminal::VERBOSE.store(cli.verbose, Ordering::Relaxed);
    let (folder, home) = (cli.folder.as_deref().unwrap_or(Path::new(".")), Home::find()?);
    Ok(Context {
        cwd: Root(files::real_folder(folder, folder, "check the value of `-C`")?),
        engine: Engine::new(&home),
        home,
        registries: Registries::default(),
        is_json: cli.json,
        image_of_run: kept::image_of_run,
        notes: Default::default(),
    })
}

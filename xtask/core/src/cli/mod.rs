//! What every build of the command line shares: the global flags, printing an outcome, and the three commands that
//! need no engine and no network.

mod check;
mod outcome;
mod pins;
mod render;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering;

pub use check::Check;
pub use outcome::Outcome;
pub use pins::Pins;
pub use render::Render;

use crate::host::{Root, files, terminal, undo};
use crate::support::{Failure, Result};

/// The container images that coding agents run in, from a short manifest.
#[derive(clap::Parser)]
#[command(name = "sandcast", bin_name = "sandcast", version, after_help = AFTER_HELP, max_term_width = 110)]
pub struct Cli<Command: clap::Subcommand> {
    /// Start from this folder instead of the current one
    #[arg(short = 'C', global = true, value_name = "DIR", help_heading = "Global options")]
    folder: Option<PathBuf>,
    /// Print one JSON document instead of text
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    /// Show what builds and pulls print, and every package of a built image
    #[arg(long, short, global = true, help_heading = "Global options")]
    verbose: bool,
    /// For a build's `buildSecrets`: a file, or with a NAME alone, a variable
    #[arg(long, global = true, value_name = "NAME[=FILE]", help_heading = "Global options")]
    pub build_secret: Vec<String>,
    #[command(subcommand)]
    pub command: Command,
}

const AFTER_HELP: &str = "\
A CLASS is one image of a project, described in manifests/<class>.json or .toml. An IMAGE is
docker://REF, docker-daemon:REF, docker-archive:FILE, oci:DIR, run:ID for the image of a recorded
run, or a bare reference: the engine's image if it has one, else the registry's.

Exit codes: 0 done; 1 a check or gate said no; 2 wrong input or usage; 3 something outside failed.
`run` and `replay` pass on the command's code, and use 125 for their own failures.";

impl<Command: clap::Subcommand> Cli<Command> {
    /// Calls `run` with the folder that the command starts from, prints its outcome, and gives the exit code.
    pub fn execute(&self, run: impl FnOnce(Root) -> Result<Outcome>) -> ExitCode {
        let outcome = self.start().and_then(run).unwrap_or_else(Outcome::from);
        let document = if self.json { outcome.to_json() } else { None };
        let printed = terminal::result(document.as_deref().unwrap_or(&outcome.text));
        terminal::verdict(&outcome.verdict);
        if let Err(error) = printed {
            let unprinted = Outcome::from(Failure::from(error));
            terminal::verdict(&unprinted.verdict);
            return ExitCode::from(unprinted.exit_code());
        }
        ExitCode::from(outcome.exit_code())
    }

    fn start(&self) -> Result<Root> {
        undo::watch_signals()?;
        terminal::VERBOSE.store(self.verbose, Ordering::Relaxed);
        let folder = self.folder.as_deref().unwrap_or(Path::new("."));
        files::real_folder(folder, folder, "check the value of `-C`").map(Root)
    }
}

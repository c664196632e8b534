use std::path::PathBuf;

use super::Outcome;
use crate::host::Root;
use crate::project::lint::lint;
use crate::support::diagnostic::{self, print};
use crate::support::{Result, Verdict, count, json};

/// Find what floats in any Dockerfile
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast pins Dockerfile --strict\n\nTo exempt an instruction, write above it:  # sandcast: allow CODE: the reason"
)]
pub struct Pins {
    /// Dockerfiles, or folders to search. By default the project or, with none, this folder
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also want digests for images, and commits for GitHub Actions
    #[arg(long)]
    strict: bool,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// Annotations in a GitHub workflow
    Github,
}

impl Pins {
    /// Lints the named files and folders.
    pub fn run(&self, cwd: impl AsRef<Root>) -> Result<Outcome> {
        let results = lint(cwd.as_ref(), &self.files, self.strict)?;
        let files = count(results.len(), "file");
        let mut verdict = Verdict::default();
        let unread =
            diagnostic::all(results.into_iter().map(|found| found.map(|found| verdict.extend(found)))).err();
        verdict.findings.extend(unread.iter().flat_map(|failure| failure.findings.clone()));
        let outcome = match self.format {
            Format::Text => Outcome::judged(
                verdict,
                format!(
                    "nothing floats in {files}, apart from base tags and apt versions, which `sandcast lock` pins"
                ),
            ),
            Format::Sarif => Outcome::document(json::pretty(&print::sarif(&verdict))).with(verdict),
            Format::Github => Outcome::document(print::github(&verdict)).with(verdict),
        };
        Ok(match unread {
            Some(failure) => outcome.exiting(failure.exit as u8),
            None => outcome,
        })
    }
}

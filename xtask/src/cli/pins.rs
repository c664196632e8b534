use std::path::{Path, PathBuf};

use super::outcome::Outcome;
use crate::dockerfile::pins;
use crate::host::files;
use crate::project::Project;
use crate::project::context::Context;
use crate::support::diagnostic::{self, Code, Diagnostic, Result, Verdict, print};
use crate::support::json;
use crate::support::units::count;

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
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let here = &context.folder;
        let mut files: Vec<(PathBuf, String)> = Vec::new();
        let root = self.files.is_empty().then(|| Project::root_above(&here.0).unwrap_or(&here.0).to_owned());
        for given in self.files.iter().chain(&root) {
            match here.join(given) {
                folder if folder.is_dir() => {
                    files.extend(self.search(&folder).map(|path| (path.clone(), here.show(&path))))
                }
                file => files.push((file, given.to_string_lossy().into_owned())),
            }
        }
        if files.is_empty() {
            return Err(Diagnostic::new(Code::Usage, "there is no Dockerfile here")
                .hint("name one: `sandcast pins FILE`")
                .invalid());
        }
        let (mut verdict, mut failures) = (Verdict::default(), Vec::new());
        for (path, name) in &files {
            failures.push(self.lint(path, name).map(|found| verdict.extend(found)));
        }
        // A file that cannot be read does not hide what the others hold.
        let unread = diagnostic::all(failures).err();
        verdict.findings.extend(unread.iter().flat_map(|failure| failure.findings.clone()));
        let outcome = match self.format {
            Format::Text => Outcome::judged(
                verdict,
                format!(
                    "nothing floats in {}, apart from base tags and apt versions, which `sandcast lock` pins",
                    count(files.len(), "file")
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

    fn lint(&self, path: &Path, name: &str) -> Result<Verdict> {
        let source = files::read_source_lossy(path, name)?;
        if is_yaml(name) {
            Ok(Verdict { findings: pins::actions::pins(&source), notes: Vec::new() })
        } else {
            pins::pins(&source, self.strict)
        }
    }

    fn search(&self, folder: &Path) -> impl Iterator<Item = PathBuf> {
        let is_foreign = |entry: &walkdir::DirEntry| {
            entry.depth() > 0
                && ["node_modules", "target", ".git"].iter().any(|name| entry.file_name() == *name)
        };
        let entries = walkdir::WalkDir::new(folder)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(move |entry| !is_foreign(entry));
        entries.flatten().map(walkdir::DirEntry::into_path).filter(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_workflow = is_yaml(&name)
                && (name.starts_with("action.")
                    || path.parent().is_some_and(|parent| parent.ends_with(".github/workflows")));
            path.is_file() && (is_dockerfile(&name) || (self.strict && is_workflow))
        })
    }
}

/// `Dockerfile`, `Dockerfile.dev` or `dev.dockerfile`, but not the source file `dockerfile.rs`.
fn is_dockerfile(name: &str) -> bool {
    let is_about_one = [".dockerignore", ".md", ".j2", ".in", ".template", ".tmpl"]
        .iter()
        .any(|ending| name.ends_with(ending));
    ["Dockerfile", "Containerfile"]
        .iter()
        .any(|word| name.starts_with(word) || name.to_lowercase().ends_with(&word.to_lowercase()))
        && !is_about_one
}

fn is_yaml(name: &str) -> bool {
    name.ends_with(".yml") || name.ends_with(".yaml")
}

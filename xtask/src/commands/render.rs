use serde_json::json;

use super::{Context, Outcome, locking};
use crate::diagnostic::{Result, Verdict};
use crate::manifest::Class;
use crate::render::locked::{self, Mode};
use crate::render::{self, generated::Generated};

/// Write each class's Dockerfile from its manifest
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast render sandbox --check")]
pub struct Render {
    /// By default, all
    #[arg(value_name = "CLASS")]
    classes: Vec<String>,
    /// Write nothing; show a diff and exit 1 if a Dockerfile is not what it should be
    #[arg(long)]
    check: bool,
    /// Replace a Dockerfile that sandcast did not write
    #[arg(long, conflicts_with = "check")]
    force: bool,
}

impl Render {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let project = context.project()?;
        let classes = project.classes(&self.classes)?;
        let wanted = classes.iter().map(generated).collect::<Result<Vec<_>>>()?.concat();
        let orphans = if self.classes.is_empty() { project.orphans() } else { Vec::new() };
        if self.check {
            let findings = [project.root.drift(&wanted)?, orphans].concat();
            return Ok(Outcome::judged(
                Verdict { findings, notes: Vec::new() },
                "every Dockerfile is up to date".into(),
            ));
        }
        let written = project.root.write(&wanted, &[], self.force)?;
        Ok(written_files(&wanted, &written).with(Verdict { findings: Vec::new(), notes: orphans }))
    }
}

/// The files that a class renders to, its Dockerfile first.
pub fn generated(class: &Class) -> Result<Vec<Generated>> {
    let of_lock = locking::current(class)?
        .map(|lock| locked::lock_files(&class.name, &class.manifest, lock, Mode::Install));
    let text = render::dockerfile(class, &class.manifest.from).text();
    let dockerfile = Generated {
        path: format!("deploy/{}/Dockerfile", class.name),
        text,
        remake: format!("render {}", class.name),
    };
    Ok(std::iter::once(dockerfile).chain(of_lock.into_iter().flatten()).collect())
}

pub fn written_files(wanted: &[Generated], written: &[String]) -> Outcome {
    let state = |file: &Generated| if written.contains(&file.path) { "wrote" } else { "unchanged" };
    Outcome::new(
        &json!({ "written": written }),
        wanted.iter().map(|file| format!("{} {}\n", state(file), file.path)).collect(),
    )
}

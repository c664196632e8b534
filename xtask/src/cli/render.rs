use super::outcome::Outcome;
use crate::project::check;
use crate::project::context::Context;
use crate::support::diagnostic::{Result, Verdict};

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
        let wanted = classes.iter().map(check::generated).collect::<Result<Vec<_>>>()?.concat();
        let orphans = if self.classes.is_empty() { project.orphans() } else { Vec::new() };
        if self.check {
            let findings = [project.root.drift(&wanted)?, orphans].concat();
            return Ok(Outcome::judged(
                Verdict { findings, notes: Vec::new() },
                "every Dockerfile is up to date".into(),
            ));
        }
        let written = project.root.write(&wanted, &[], self.force)?;
        Ok(Outcome::written(&wanted, &written).with_notes(orphans))
    }
}

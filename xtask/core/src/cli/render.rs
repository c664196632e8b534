use super::Outcome;
use crate::host::Root;
use crate::project::Project;
use crate::project::check::render_all;
use crate::support::Result;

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
    /// Renders the named classes, or all of them.
    pub fn run(&self, cwd: impl AsRef<Root>) -> Result<Outcome> {
        let project = Project::find(&cwd.as_ref().0)?;
        let (synced, orphans) = render_all(&project, &self.classes, self.check, self.force)?;
        Ok(Outcome::synced(synced, "Dockerfile").with_notes(orphans))
    }
}

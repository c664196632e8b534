use super::Outcome;
use crate::host::Root;
use crate::project::{Project, check};
use crate::support::{Result, count};

/// Check drift, pins, pairs and locks, with no engine and no network
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast check --json")]
pub struct Check {
    /// By default, all
    #[arg(value_name = "CLASS")]
    classes: Vec<String>,
}

impl Check {
    /// Checks the named classes, or all of them.
    pub fn run(&self, cwd: impl AsRef<Root>) -> Result<Outcome> {
        let project = Project::find(&cwd.as_ref().0)?;
        let classes = project.classes(&self.classes)?;
        let verdict = check::check(&project, &classes)?;
        Ok(Outcome::judged(verdict, format!("checked {}: everything holds", count(classes.len(), "class"))))
    }
}

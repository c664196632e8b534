use crate::diagnostic::Result;
use crate::units::count;
use crate::workflow::{Context, Outcome, checking};

/// Check drift, pins, pairs and locks, with no engine and no network
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast check --json")]
pub struct Check {
    /// By default, all
    #[arg(value_name = "CLASS")]
    classes: Vec<String>,
}

impl Check {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let project = context.project()?;
        let classes = project.classes(&self.classes)?;
        let verdict = checking::check(&project, &classes)?;
        Ok(Outcome::judged(verdict, format!("checked {}: everything holds", count(classes.len(), "class"))))
    }
}

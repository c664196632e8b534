use super::outcome::Outcome;
use crate::image::Context;
use crate::project::check;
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
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let project = context.project()?;
        let classes = project.classes(&self.classes)?;
        let verdict = check::check(&project, &classes)?;
        Ok(Outcome::judged(verdict, format!("checked {}: everything holds", count(classes.len(), "class"))))
    }
}

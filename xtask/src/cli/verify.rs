use std::path::PathBuf;

use sandcast_core::cli::Outcome;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use super::flags::{self, ConditionFlags};
use crate::run::verify::Request;

/// Test a project in a clean room: only what it declares, and no network
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast verify ./app --image workstation\n\nThe install has the network `bridge` unless you name another, or `--allow` hosts. The tests never have one."
)]
pub struct Verify {
    /// The project to test
    #[arg(value_name = "DIR")]
    project: PathBuf,
    /// The image to test in. By default, the project's only class
    #[arg(long, value_name = "CLASS|IMAGE")]
    image: Option<String>,
    /// Build the class on this base
    #[arg(long, value_name = "IMAGE|bootstrap")]
    base: Option<String>,
    /// Instead of installing from the project's lock, or from what it declares
    #[arg(long, value_name = "SHELL")]
    install: Option<String>,
    /// Instead of the usual test command of the project's language
    #[arg(long, value_name = "SHELL")]
    test: Option<String>,
    #[command(flatten)]
    conditions: ConditionFlags,
}

impl Verify {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let request = Request {
            project: self.project.clone(),
            image: self.image.clone(),
            base: self.base.clone(),
            install: self.install.clone(),
            test: self.test.clone(),
            conditions: self.conditions.conditions(),
        };
        let verified = request.verify(context, &flags::variables())?;
        let ending = if verified.passed { "passed" } else { "failed" };
        let from = if verified.locks.is_empty() {
            String::new()
        } else {
            format!(" from {}", verified.locks.join(" and "))
        };
        let text = format!(
            "{} declared, {} installed{from}; the tests {ending}\n",
            verified.declared, verified.installed
        );
        Ok(Outcome::new(&verified, text).with_findings(verified.findings))
    }
}

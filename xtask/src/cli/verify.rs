use super::outcome::Outcome;
use crate::image::Context;
use crate::run::verify::Request;
use crate::support::Result;

/// Test a project in a clean room: only what it declares, and no network
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast verify ./app --image workstation\n\nThe install has the network `bridge` unless you name another, or `--allow` hosts. The tests never have one."
)]
pub struct Verify {
    #[command(flatten)]
    request: Request,
}

impl Verify {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let verified = self.request.verify(context)?;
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

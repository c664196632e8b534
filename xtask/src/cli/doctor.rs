use serde_json::json;

use super::Outcome;
use crate::image::Context;
use crate::project::doctor::{Check, Request};
use crate::support::{Result, printable, problem};

/// Say what this machine can do, and how to mend what it lacks
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast doctor --profile acme.toml\n\nThe exit code is 1 only if no engine answers."
)]
pub struct Doctor {
    #[command(flatten)]
    request: Request,
}

impl Doctor {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let checks = self.request.examine(context);
        let line = |Check { name, ok, found, mend }: &Check| {
            let mend = mend.as_ref().map(|mend| format!("{:19}mend: {mend}\n", "")).unwrap_or_default();
            format!("{:7}{name:12}{}\n{mend}", if *ok { "ok" } else { "lacks" }, printable(found))
        };
        let fatal = checks.iter().filter(|check| check.name == "engine" && !check.ok);
        let findings = fatal.map(|_| {
            problem!(Engine, "no container engine")
                .hint("`check`, `pins` and `inspect docker://…` work without one")
        });
        Ok(Outcome::new(&json!({ "checks": checks }), checks.iter().map(line).collect())
            .with_findings(findings.collect()))
    }
}

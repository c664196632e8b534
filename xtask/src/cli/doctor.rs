use sandcast_core::support::{Result, printable, problem};
use sandcast_images::image::Context;
use serde_json::json;

use super::Outcome;
use super::flags::SiteFlags;
use crate::doctor::{Check, Request};

/// Say what this machine can do, and how to mend what it lacks
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast doctor --profile acme.toml\n\nThe exit code is 1 only if no engine answers, or no sandbox can start on the cluster."
)]
pub struct Doctor {
    #[command(flatten)]
    request: Request,
    #[command(flatten)]
    site: SiteFlags,
}

impl Doctor {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        self.site.choose(context);
        let checks = self.request.examine(context);
        let line = |Check { name, ok, found, mend }: &Check| {
            let mend = mend.as_ref().map(|mend| format!("{:19}mend: {mend}\n", "")).unwrap_or_default();
            format!("{:7}{name:12}{}\n{mend}", if *ok { "ok" } else { "lacks" }, printable(found))
        };
        let fatal = |check: &Check| match check.name {
            _ if check.ok => None,
            "engine" => {
                let problem = problem!(Engine, "no container engine");
                Some(problem.hint("`check`, `pins` and `inspect docker://…` work without one"))
            }
            "cluster" | "fence" => {
                Some(problem!(Cluster, "no sandbox can start on the cluster").hint("mend what it lacks"))
            }
            _ => None,
        };
        let findings = checks.iter().filter_map(fatal);
        Ok(Outcome::new(&json!({ "checks": checks }), checks.iter().map(line).collect())
            .with_findings(findings.collect()))
    }
}

use serde_json::json;

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::report::Table;
use crate::settings::profile::Mode;
use crate::workflow::site::{Site, SiteOptions};
use crate::workflow::{Context, Outcome, checking};

/// Say whether a deploy may go ahead: is every image that the configs name there?
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast plan --profile acme.toml && wrangler deploy")]
pub struct Plan {
    #[command(flatten)]
    site: SiteOptions,
}

impl Plan {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let site = Site::load(context, &self.site)?;
        let (mut steps, mut verdict) = site.survey()?;
        if site.installation.mode == Mode::Build {
            let project = site.checkout()?;
            verdict.extend(checking::check(project, &project.classes(&site.installation.classes)?)?);
        }
        steps.retain(|step| step.target == site.installation.deployed_image(&step.class));
        verdict.findings.extend(steps.iter().filter(|step| !step.present).map(|step| {
            let problem =
                Diagnostic::new(Code::MissingImage, format!("the registry does not have {}", step.target));
            problem.hint(format!("run `sandcast images{}`", self.site.flags()))
        }));
        let rows = steps.iter().map(|step| {
            [
                step.class.clone(),
                step.target.to_string(),
                if step.present { "present" } else { "missing" }.into(),
            ]
        });
        let all_clear = if verdict.findings.is_empty() { "the deploy may go ahead\n" } else { "" };
        let text = format!("{}{all_clear}", Table::new(&["class", "image", "state"], rows));
        Ok(Outcome::new(&json!({ "images": steps }), text).with(verdict))
    }
}

use serde_json::json;

use super::outcome::Outcome;
use crate::project::check;
use crate::project::context::Context;
use crate::project::settings::profile::{EXAMPLE, Mode};
use crate::project::site::{Site, SiteOptions};
use crate::release::configs;
use crate::support::diagnostic::{Code, Diagnostic, Result};
use crate::support::table::Table;

/// Say whether a deploy may go ahead: does the registry have every image of the profile?
#[derive(clap::Args)]
#[command(after_help = format!("Example: sandcast plan --profile acme.toml && wrangler deploy\n\n{EXAMPLE}"))]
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
            verdict.extend(check::check(project, &project.classes(&site.installation.classes)?)?);
        }
        steps.retain(|step| step.target == site.installation.deployed_image(&step.class));
        verdict.findings.extend(steps.iter().filter(|step| !step.present).map(|step| {
            let problem =
                Diagnostic::new(Code::MissingImage, format!("the registry does not have {}", step.target));
            problem.hint(format!("run `sandcast images{}`", self.site.flags()))
        }));
        let stale = self.stale_configs(&site);
        let all_clear = match (&verdict.findings[..], &stale[..]) {
            ([], []) => "the deploy may go ahead\n",
            ([], _) => "the registry has every image, but the configs here may not be this profile's\n",
            _ => "",
        };
        let rows = steps.iter().map(|step| {
            [
                step.class.clone(),
                step.target.to_string(),
                if step.present { "present" } else { "absent" }.into(),
            ]
        });

        let text = format!("{}{all_clear}", Table::new(&["class", "target", "state"], rows));
        Ok(Outcome::new(&json!({ "images": steps }), text).with(verdict).with_notes(stale))
    }

    /// Notes and no findings: the configs may be written on another machine, or after this.
    fn stale_configs(&self, site: &Site) -> Vec<Diagnostic> {
        let init = format!("run `sandcast init{}` before you deploy", self.site.flags());
        let is_here =
            |drift: &Diagnostic| drift.location.as_ref().is_some_and(|at| site.root.join(&at.file).exists());
        match configs::generated(site).and_then(|wanted| site.root.drift(&wanted)) {
            Ok(drifts) => drifts
                .into_iter()
                .filter(is_here)
                .map(|drift| Diagnostic { diff: None, ..drift.hint(&init) })
                .collect(),
            Err(failure) => failure.findings,
        }
    }
}

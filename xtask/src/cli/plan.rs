use sandcast_core::cli::Outcome;
use sandcast_core::project::settings::profile::EXAMPLE;
use sandcast_core::support::{Code, Result, Table};
use sandcast_images::deployment::DeploymentOptions;
use sandcast_images::image::Context;
use sandcast_images::release::plan::admit;
use serde_json::json;

/// Say whether a deploy may go ahead: does the registry have every image of the profile?
#[derive(clap::Args)]
#[command(after_help = format!("Example: sandcast plan --profile acme.toml && wrangler deploy\n\n{EXAMPLE}"))]
pub struct Plan {
    #[command(flatten)]
    deployment: DeploymentOptions,
}

impl Plan {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let (steps, verdict) = admit(context, &self.deployment)?;
        let all_clear = match (
            &verdict.findings[..],
            verdict.notes.iter().all(|note| note.code == Code::CloudflareLimit),
        ) {
            ([], true) => "the deploy may go ahead\n",
            ([], _) => "the registry has every image, but the configs here may not be this profile's\n",
            _ => "",
        };
        let rows = steps.iter().map(|step| {
            let state = if step.present { "present" } else { "absent" };
            [step.class.clone(), step.target.to_string(), state.into()]
        });

        let text = format!("{}{all_clear}", Table::new(&["class", "target", "state"], rows));
        Ok(Outcome::new(&json!({ "images": steps }), text).with(verdict))
    }
}

use super::outcome::Outcome;
use crate::image::Context;
use crate::project::{DeploymentOptions, settings::profile::EXAMPLE};
use crate::release::configs;
use crate::support::Result;

/// Write the deploy configs: wrangler, Kubernetes and dev container
#[derive(clap::Args)]
#[command(after_help = format!("Example: sandcast init --profile acme.toml\n\n{EXAMPLE}"))]
pub struct Init {
    #[command(flatten)]
    deployment: DeploymentOptions,
    /// Write nothing; show a diff and exit 1 if a config is not what it should be
    #[arg(long)]
    check: bool,
    /// Replace a config that sandcast did not write
    #[arg(long, conflicts_with = "check")]
    force: bool,
}

impl Init {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        Ok(Outcome::synced(configs::init(context, &self.deployment, self.check, self.force)?, "config"))
    }
}

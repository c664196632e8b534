use sandcast_core::cli::Outcome;
use sandcast_core::project::settings::profile::EXAMPLE;
use sandcast_core::support::Result;
use sandcast_images::deployment::DeploymentOptions;
use sandcast_images::image::Context;
use sandcast_images::release::configs;

/// Write the deploy configs: wrangler, Kubernetes, a dev container, the server, and GitHub's workflows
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

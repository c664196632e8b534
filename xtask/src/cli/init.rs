use super::outcome::Outcome;
use crate::project::check;
use crate::project::context::Context;
use crate::project::settings::profile::EXAMPLE;
use crate::project::site::{Site, SiteOptions};
use crate::release::configs;
use crate::support::diagnostic::{Exit, Result, Verdict};

/// Write the deploy configs: wrangler, Kubernetes and dev container
#[derive(clap::Args)]
#[command(after_help = format!("Example: sandcast init --profile acme.toml\n\n{EXAMPLE}"))]
pub struct Init {
    #[command(flatten)]
    site: SiteOptions,
    /// Write nothing; show a diff and exit 1 if a config is not what it should be
    #[arg(long)]
    check: bool,
    /// Replace a config that sandcast did not write
    #[arg(long, conflicts_with = "check")]
    force: bool,
}

impl Init {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let site = Site::load(context, &self.site)?;
        if let Some(project) = &site.project {
            for class in site.installation.classes.iter().filter(|class| project.manifest_path(class).is_ok())
            {
                Exit::Refused
                    .unless_empty(project.root.drift(&check::generated(&project.class(class)?)?)?)?;
            }
        }
        let mut wanted = configs::generated(&site)?;
        // A header must read the same from any folder, but a hint must work from this one.
        wanted.iter_mut().for_each(|file| file.remake = format!("init{}", self.site.flags()));
        let outcome = match self.check {
            true => Outcome::judged(
                Verdict { findings: site.root.drift(&wanted)?, notes: Vec::new() },
                "every config is up to date".into(),
            ),
            false => Outcome::written(&wanted, &site.root.write(&wanted, &[], self.force)?),
        };
        Ok(outcome.with_notes(configs::left_over(&site)).with_notes(site.notes))
    }
}

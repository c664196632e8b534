use crate::diagnostic::{Exit, Result, Verdict};
use crate::plan::installation::CLOUDFLARE;
use crate::publish::cloudflare;
use crate::render::generated::{Generated, version_of};
use crate::render::targets::Deployment;
use crate::settings::profile::{Mode, Target};
use crate::workflow::site::{Site, SiteOptions};
use crate::workflow::{Context, Outcome, checking};

/// Write the deploy configs: wrangler, Kubernetes and dev container
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast init --profile acme.toml")]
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
                    .unless_empty(project.root.drift(&checking::generated(&project.class(class)?)?)?)?;
            }
        }
        let wanted = configs(&site)?;
        let outcome = match self.check {
            true => Outcome::judged(
                Verdict { findings: site.root.drift(&wanted)?, notes: Vec::new() },
                "every config is up to date".into(),
            ),
            false => Outcome::written(&wanted, &site.root.write(&wanted, &[], self.force)?),
        };
        Ok(outcome.with_notes(site.notes))
    }
}

fn configs(site: &Site) -> Result<Vec<Generated>> {
    let installation = &site.installation;
    let remake = if installation.is_release {
        "init".to_owned()
    } else {
        format!("init --profile {}", site.origin.replace(char::is_control, "?"))
    };
    let is_built_by_target = installation.mode == Mode::Build;
    // Only wrangler knows by itself which account a bare name is under.
    let needs_account = installation.registry == CLOUDFLARE
        && !is_built_by_target
        && installation.targets.iter().any(|target| *target != Target::Wrangler);
    let account = needs_account.then(cloudflare::namespace).transpose()?;

    let mut files = Vec::new();
    for class in &installation.classes {
        let image = installation.deployed_image(class);
        let deployment = |image: String| Deployment {
            name: &installation.name,
            version: &installation.version,
            class,
            image,
            is_built_by_target,
            origin: &site.origin,
            remake: &remake,
        };
        for target in &installation.targets {
            let prefix = account.as_ref().filter(|_| *target != Target::Wrangler);
            let image = prefix.map_or(image.to_string(), |account| format!("{account}/{image}"));
            files.extend(deployment(image).render(*target, &site.template(class, *target)?)?);
        }
        let gitignore = deployment(String::new()).gitignore();
        let is_users_own = std::fs::read_to_string(site.root.join(&gitignore.path))
            .is_ok_and(|text| version_of(&text).is_none());
        if !is_users_own && installation.targets.iter().any(|target| *target != Target::Devcontainer) {
            files.push(gitignore);
        }
    }
    Ok(files)
}

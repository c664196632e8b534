//! What a command is told to run, and getting that into the engine.

use std::path::PathBuf;

use super::conditions::Conditions;
use crate::build::{BuildOptions, Job};
use crate::engine::{EngineImage, Network};
use crate::host::terminal;
use crate::image::{Context, has_transport};
use crate::project::lookup::{RUN_PREFIX, names_class};
use crate::project::settings::run::RunSettings;
use crate::project::{Deployment, DeploymentOptions, ImageOptions};
use crate::support::{Code, Result};

#[derive(clap::Args)]
pub struct Subject {
    /// A word with no `/`, `:` or `@` is a class, which is built first
    #[arg(value_name = "CLASS|IMAGE")]
    pub name: String,
    /// Run this installation's tag of the class instead of building it
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Build the class on this base
    #[arg(long, value_name = "IMAGE|bootstrap", conflicts_with = "profile")]
    base: Option<String>,
}

impl Subject {
    pub fn new(name: String, base: Option<String>) -> Self {
        Self { name, profile: None, base }
    }

    /// The caller's flags over the class's own settings. An image has none: its labels are not the caller's word.
    pub fn conditions(&self, context: &Context, flags: &Conditions) -> Result<Conditions> {
        let settings = match &self.profile {
            _ if !names_class(&self.name) => RunSettings::default(),
            Some(profile) => {
                let options = DeploymentOptions { profile: Some(profile.clone()), registry: None };
                Deployment::load(context, &options)?.installation.runs.remove(&self.name).unwrap_or_default()
            }
            None => context.project()?.settings.run(&self.name),
        };
        if !settings.allow.is_empty() || !settings.secrets.is_empty() {
            terminal::progress(
                "Allowing",
                format!(
                    "{}, as the settings of `{}` say",
                    [settings.allow.clone(), settings.secrets.clone()].concat().join(", "),
                    self.name
                ),
            );
        }
        flags.over(&settings)
    }

    /// The image in the engine, and what the record calls it. A class's build shares the host's network if the run does.
    pub fn obtain(&self, context: &Context, network: &str) -> Result<(String, EngineImage)> {
        let (engine, name) = (&context.engine, &self.name);
        if names_class(name) && self.profile.is_some() {
            let options = DeploymentOptions { profile: self.profile.clone(), registry: None };
            let deployment = Deployment::load(context, &options)?;
            let (tag, signed) = (deployment.pullable(name)?.to_string(), deployment.trusted(name)?);
            let hint =
                format!("`sandcast images{}` publishes it; if it has, check `docker login`", options.flags());
            return engine
                .obtain(&signed.map_or(tag.clone(), |signed| signed.to_string()), None)
                .map(|image| (tag, image))
                .map_err(|failure| failure.advising(Code::Registry, &hint));
        } else if names_class(name) {
            let project = context.project()?;
            let network = if network == "host" { Network::Host } else { Network::Default };
            let options = BuildOptions { base: self.base.clone(), network, ..BuildOptions::default() };
            let built = Job { context, project: &project, class: &project.class(name)?, options: &options }
                .tagged()?;
            return Ok((project.tag_of(name), engine.image(built.image.id.as_str())?));
        }
        let image = match name.strip_prefix("docker://") {
            Some(reference) => engine.pull(reference, None)?,
            None if has_transport(name) || name.starts_with(RUN_PREFIX) => {
                context.image(name, &ImageOptions::default())?.load_into(engine)?
            }
            None => engine.obtain(name, None)?,
        };
        Ok((name.clone(), image))
    }
}

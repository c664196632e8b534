//! What a command is told to run, and getting that image.

use std::path::PathBuf;

use sandcast_core::host::terminal;
use sandcast_core::project::Project;
use sandcast_core::project::settings::run::RunSettings;
use sandcast_core::support::{Code, Result};
use sandcast_images::build::{BuildOptions, Job};
use sandcast_images::deployment::lookup::{RUN_PREFIX, names_class};
use sandcast_images::deployment::{Deployment, DeploymentOptions, ImageOptions};
use sandcast_images::engine::{EngineImage, Network};
use sandcast_images::image::{Context, has_transport};

use crate::sandbox::{Conditions, Spec};
use crate::service::shelf::Shelf;

/// A class or an image, as the caller named it.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    /// The installation whose tag of the class is run, in place of a build.
    pub profile: Option<PathBuf>,
    /// The base that the class is built on.
    pub base: Option<String>,
    /// The project that has the class, in place of the current folder's.
    pub project: Option<PathBuf>,
}

impl Source {
    /// A class or image by its name alone.
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), profile: None, base: None, project: None }
    }

    /// The caller's flags over the class's own settings.
    pub fn conditions(&self, context: &Context, flags: &Conditions) -> Result<Conditions> {
        Ok(flags.over_settings(&self.settings(context)?))
    }

    /// The class's own settings, after saying what they allow. An image has none: its labels are not the caller's word.
    pub fn settings(&self, context: &Context) -> Result<RunSettings> {
        let settings = match &self.profile {
            _ if !names_class(&self.name) => RunSettings::default(),
            Some(profile) => {
                let options = DeploymentOptions { profile: Some(profile.clone()), registry: None };
                Deployment::load(context, &options)?.installation.runs.remove(&self.name).unwrap_or_default()
            }
            None => self.project(context)?.settings.run(&self.name),
        };
        let allowed = [&settings.allow[..], &settings.secrets].concat();
        if !allowed.is_empty() {
            terminal::progress(
                "Allowing",
                format!("{}, as the settings of `{}` say", allowed.join(", "), self.name),
            );
        }
        Ok(settings)
    }

    fn project(&self, context: &Context) -> Result<Project> {
        Project::find(self.project.as_ref().unwrap_or(&context.cwd.0))
    }

    /// The image, and what the record calls it. A class's build shares the host's network if the run does.
    pub fn obtain(&self, shelf: &Shelf, spec: &Spec) -> Result<(String, EngineImage)> {
        let context = shelf.context;
        let name = &self.name;
        if names_class(name) && self.profile.is_some() {
            let options = DeploymentOptions { profile: self.profile.clone(), registry: None };
            let deployment = Deployment::load(context, &options)?;
            let tag = deployment.pullable(name)?.to_string();
            let signed = deployment.trusted(name)?;
            let hint =
                format!("`sandcast images{}` publishes it; if it has, check `docker login`", options.flags());
            return shelf
                .obtain(&signed.map_or(tag.clone(), |signed| signed.to_string()), None)
                .map(|image| (tag, image))
                .map_err(|failure| failure.advising(Code::Registry, &hint));
        } else if names_class(name) {
            let project = self.project(context)?;
            let network = if spec.network() == "host" { Network::Host } else { Network::Default };
            let options = BuildOptions { base: self.base.clone(), network, ..BuildOptions::default() };
            let class = project.class(name)?;
            let image = Job { context, project: &project, class: &class, options: &options }.for_runs()?;
            return Ok((project.tag_of(name), image));
        }
        let is_reference =
            name.starts_with("docker://") || !(has_transport(name) || name.starts_with(RUN_PREFIX));
        let image = if is_reference {
            shelf.obtain(name, None)?
        } else {
            context.image(name, &ImageOptions::default())?.load_into(&context.engine)?
        };
        Ok((name.clone(), image))
    }
}

//! The operator's templates: each class, and each `--template`. Their images are made before the first request.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandcast_core::host;
use sandcast_core::project::Project;
use sandcast_core::project::settings::run::RunSettings;
use sandcast_core::support::{Result, usage};
use sandcast_images::deployment::lookup::names_class;
use sandcast_images::deployment::{Deployment, DeploymentOptions};
use sandcast_images::engine::EngineImage;
use sandcast_images::image::Context;

use super::Options;
use crate::run::Source;
use crate::run::setup::Setup;
use crate::sandbox::{Conditions, Record, Spec, Variables, secret};
use crate::service::Service;
use crate::service::shelf::{self, Shelf};

/// The template that the SDK asks for by default.
const BASE: &str = "base";

pub struct Classes(BTreeMap<String, Arc<Class>>);

pub struct Class {
    /// The class or image, as the operator has named it.
    pub source: String,
    settings: RunSettings,
    pub conditions: Conditions,
    pub image: EngineImage,
    /// What a record says of the image.
    pub record: Record,
}

impl Classes {
    pub fn load(
        context: &Context,
        service: &Service,
        options: &Options,
        variables: &Variables,
    ) -> Result<Self> {
        if !options.conditions.publish.is_empty() {
            return Err(usage(
                "only one sandbox could publish a port",
                "leave out `--publish`: the server reaches each sandbox's own ports",
            ));
        }
        let own = class_names(context, options)?;
        let mut sources: Vec<(String, String)> =
            own.iter().map(|name| (name.clone(), name.clone())).collect();
        sources.extend(options.templates.clone());
        let Some((first, _)) = sources.first().cloned() else {
            return Err(usage(
                "there is no template to serve",
                "run this in a project, or give `--template base=IMAGE` or `--profile`",
            ));
        };
        let mut classes = BTreeMap::new();
        for (name, source) in BTreeMap::from_iter(sources) {
            // An image that is given for a class's own name has that class's settings.
            let settings =
                if own.contains(&name) && !names_class(&source) { name.clone() } else { source.clone() };
            let class = Class::load(&service.shelf(context), options, variables, &settings, source)?;
            class.start(context, service, variables)?;
            classes.insert(name, Arc::new(class));
        }
        let usual = classes[&first].clone();
        classes.entry(BASE.to_owned()).or_insert(usual);
        Ok(Self(classes))
    }

    pub fn get(&self, name: &str) -> Option<&Class> {
        self.0.get(name).map(Arc::as_ref)
    }

    pub fn names(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &Class)> {
        self.0.iter().map(|(name, class)| (name.as_str(), class.as_ref()))
    }
}

impl Class {
    /// Loads one template of the operator's. `class` is the one whose settings it has, and `name` the class or image
    /// that it runs.
    fn load(
        shelf: &Shelf,
        options: &Options,
        variables: &Variables,
        class: &str,
        name: String,
    ) -> Result<Self> {
        let context = shelf.context;
        let source =
            Source { profile: options.profile.clone(), base: options.base.clone(), ..Source::named(class) };
        let settings = source.settings(context)?;
        let conditions = options.conditions.over_settings(&settings);
        let spec = Spec::new(conditions.clone(), variables)?;
        secret::read(&conditions.secret, variables)?;
        let (called, mut image) = Source { name: name.clone(), ..source }.obtain(shelf, &spec)?;
        shelf.keep(&image)?;
        image.tags.push(shelf::tag_of(&image.id));
        Ok(Self {
            source: name,
            settings,
            conditions,
            record: Record::new(&called, &image, host::now())?,
            image,
        })
    }

    /// The files that its sandboxes start from: its image, with its set-up if it has one.
    pub fn start(&self, context: &Context, service: &Service, variables: &Variables) -> Result<EngineImage> {
        let Self { settings, conditions, image, record, .. } = self;
        Setup { settings, conditions, variables, name: &record.image, image, workspace: None }
            .start(context, service)
    }
}

fn class_names(context: &Context, options: &Options) -> Result<Vec<String>> {
    if options.profile.is_some() {
        let options = DeploymentOptions { profile: options.profile.clone(), registry: None };
        return Ok(Deployment::load(context, &options)?.installation.classes);
    }
    let project = Project::find_optional(&context.cwd.0)?;
    Ok(project.iter().flat_map(Project::class_names).map(str::to_owned).collect())
}

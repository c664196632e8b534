//! What a word on the command line names: a class's last build, an installation's tag, a run's image or a report.

use std::path::PathBuf;

use sandcast_core::host::files;
use sandcast_core::manifest::Recipe;
use sandcast_core::oci::Platform;
use sandcast_core::project::Project;
use sandcast_core::support::{Result, json, problem};

use super::{Deployment, DeploymentOptions};
use crate::image::{Context, Image};
use crate::inventory::{Inspection, html};

const MAX_SAVED_REPORT_BYTES: u64 = 100_000_000;
/// Before a run's id, it names the image of that run.
pub const RUN_PREFIX: &str = "run:";

#[derive(clap::Args, Default)]
pub struct ImageOptions {
    /// Which image of an index to read, such as linux/arm64
    #[arg(long, value_parser = Platform::argument)]
    pub platform: Option<Platform>,
    /// Take a class to mean this installation's tag of it
    #[arg(long, value_name = "FILE")]
    pub profile: Option<PathBuf>,
}

impl Context {
    /// The project that the command was started in.
    pub fn project(&self) -> Result<Project> {
        Project::find(&self.cwd.0)
    }

    /// Opens an image by any name that a command takes: a reference, a class, or `run:ID`.
    pub fn image(&self, name: &str, options: &ImageOptions) -> Result<Image> {
        let open = |name: &str| Image::open(name, self, options.platform.as_ref());
        if name.starts_with(RUN_PREFIX) {
            return (self.image_of_run)(self, name);
        } else if !names_class(name) {
            return open(name);
        } else if options.profile.is_some() {
            let options = DeploymentOptions { profile: options.profile.clone(), registry: None };
            return open(&format!("docker://{}", Deployment::load(self, &options)?.pullable(name)?));
        }
        let Some(project) = Project::with_class(&self.cwd.0, name)? else {
            let problem =
                problem!(UnknownClass, "`{name}` was taken for an image, since no class here has that name");
            return open(name).map_err(|failure| {
                failure.and(problem.hint("for an installation's class, pass `--profile FILE`"))
            });
        };
        let other = options
            .platform
            .as_ref()
            .map_or(Ok(None), |platform| self.engine.find_image(&project.tag_for(name, platform)))?;
        let built =
            other.map_or_else(|| self.engine.find_image(&project.tag_of(name)), |other| Ok(Some(other)))?;
        let built = built
            .filter(|built| options.platform.iter().all(|wanted| wanted.accepts(&built.config.platform)))
            .ok_or_else(|| {
                let problem = problem!(NoSuchImage, "the class `{name}` has not been built here");
                problem.hint(format!("run `sandcast check-image {name}`")).invalid()
            })?;
        let then = Recipe::of(&built.config).ok().flatten();
        let now = project.class(name).ok();
        if then.zip(now).is_some_and(|(then, now)| then.manifest.digest() != now.whole().digest()) {
            self.note(
                problem!(
                    Drift,
                    "this is the last full build of `{name}`, and its manifest has changed since"
                )
                .hint(format!("run `sandcast check-image {name}`")),
            );
        }
        Ok(Image::from_engine(&self.engine, name, built))
    }

    /// Opens an image, and takes its inventory.
    pub fn inspect(&self, name: &str, options: &ImageOptions) -> Result<Inspection> {
        self.image(name, options)?.inspect(&self.home)
    }

    /// Gives one side of a diff: an image, or a file that `inspect --json`, `check-image --json` or `report` wrote. Of
    /// several images in one file, `class` picks one.
    pub fn inspect_or_read(
        &self,
        name: &str,
        class: Option<&str>,
        options: &ImageOptions,
    ) -> Result<Inspection> {
        let path = self.cwd.join(name);
        if !path.is_file() && !name.ends_with(".json") && !name.ends_with(".html") {
            return self.image(name, options)?.inspect_closely(&self.home);
        }
        let bytes = files::read_bytes(&path, name, MAX_SAVED_REPORT_BYTES)?;
        let text = String::from_utf8_lossy(&bytes);
        let json = html::embedded_data(&text).unwrap_or(&text).trim_start_matches('\u{feff}');
        json::refuse_if_too_many_values(json.as_bytes(), name)?;
        let saved: serde_json::Value = serde_json::from_str(json).unwrap_or_default();
        let images = saved["images"].as_array().map_or(std::slice::from_ref(&saved), Vec::as_slice);
        let is_wanted = |image: &&serde_json::Value| {
            image["platform"]
                .as_str()
                .and_then(Platform::parse)
                .zip(options.platform.as_ref())
                .is_none_or(|(its, wanted)| wanted.accepts(&its))
        };
        let chosen = images
            .iter()
            .find(|image| images.len() == 1 || (image["class"].as_str() == class && is_wanted(image)));
        if chosen.is_none() && images.len() > 1 {
            let classes: Vec<&str> = images.iter().filter_map(|image| image["class"].as_str()).collect();
            let problem = problem!(Usage, "{name} has the classes {}", classes.join(", "));
            return Err(problem.hint("compare one of those; `diff` takes `--class`").invalid());
        }
        let inspection: Option<Inspection> =
            chosen.and_then(|image| serde_json::from_value(image.clone()).ok());
        inspection.map(|inspection| Inspection { image: name.to_owned(), ..inspection }).ok_or_else(|| {
            let hint = "save one with `inspect --json`, `check-image --json` or `report`; an archive is `docker-archive:FILE`";
            problem!(Unreadable, "{name} is not a saved report of this image").hint(hint).invalid()
        })
    }
}

/// Where a command takes `CLASS|IMAGE`, a bare word is a class.
pub fn names_class(word: &str) -> bool {
    !word.contains(['/', ':', '@'])
}

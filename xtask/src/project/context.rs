//! What every command starts from: a folder, and from it a project, a home and images.

use std::cell::RefCell;
use std::path::PathBuf;

use super::Project;
use super::site::{Site, SiteOptions};
use crate::host::files;
use crate::host::folder::Folder;
use crate::host::home::Home;
use crate::image::Image;
use crate::inventory::{Inspection, html};
use crate::oci::Platform;
use crate::run::kept;
use crate::run::record::RUN_PREFIX;
use crate::run::store::Store;
use crate::support::diagnostic::{Code, Diagnostic, Result};

const MAX_SAVED_REPORT_BYTES: u64 = 100_000_000;

pub struct Context {
    pub folder: Folder,
    /// Whether standard output is kept for one JSON document.
    pub is_json: bool,
    /// About the images that were opened, for whichever command opened them.
    pub notes: RefCell<Vec<Diagnostic>>,
}

#[derive(clap::Args, Default)]
pub struct ImageOptions {
    /// Which image of an index to read, such as linux/arm64
    #[arg(long, value_parser = |text: &str| Platform::parse(text).ok_or("write linux/amd64 or linux/arm64"))]
    pub platform: Option<Platform>,
    /// Take a class to mean this installation's tag of it
    #[arg(long, value_name = "FILE")]
    pub profile: Option<PathBuf>,
}

impl Context {
    pub fn new(folder: PathBuf, is_json: bool) -> Self {
        Self { folder: Folder(folder), is_json, notes: RefCell::default() }
    }

    pub fn project(&self) -> Result<Project> {
        Project::find(&self.folder.0)
    }

    /// The name of one of the project's classes stands for its last build, and `run:ID` for the image of that run.
    pub fn image(&self, name: &str, options: &ImageOptions) -> Result<Image> {
        if name.starts_with(RUN_PREFIX) {
            let (image, lost) = kept::image_of(self, &Store::open()?.get(name)?)?;
            self.notes.borrow_mut().extend(lost);
            return Ok(image);
        }
        let open = |name: &str| Image::open(name, &self.folder.0, options.platform.as_ref());
        if names_class(name) && options.profile.is_some() {
            let site = Site::load(self, &SiteOptions { profile: options.profile.clone(), registry: None })?;
            return open(&format!("docker://{}", site.pullable(name)?));
        }
        let Some(project) = Project::with_class(&self.folder.0, name)? else {
            return open(name).map_err(|mut failure| {
                let problem = Diagnostic::new(
                    Code::UnknownClass,
                    format!("`{name}` was taken for an image, since no class here has that name"),
                );
                failure.findings.extend(
                    names_class(name)
                        .then(|| problem.hint("for an installation's class, pass `--profile FILE`")),
                );
                failure
            });
        };
        let (engine, tag) = (crate::engine::Engine::new(), project.tag_of(name));
        let built = engine.find_image(&tag)?.ok_or_else(|| {
            let problem =
                Diagnostic::new(Code::NoSuchImage, format!("the class `{name}` has not been built here"));
            problem.hint(format!("run `sandcast check-image {name}`")).invalid()
        })?;
        Ok(Image::from_engine(&engine, name, built))
    }

    pub fn inspect(&self, name: &str, options: &ImageOptions) -> Result<Inspection> {
        self.image(name, options)?.inspect(&Home::find()?)
    }

    /// An image, or a file that `inspect --json`, `check-image --json` or `report` wrote.
    /// Of several images in one file, `class` picks one.
    pub fn inspect_or_read(
        &self,
        name: &str,
        class: Option<&str>,
        options: &ImageOptions,
    ) -> Result<Inspection> {
        let path = self.folder.join(name);
        if !path.is_file() && !name.ends_with(".json") && !name.ends_with(".html") {
            return self.inspect(name, options);
        }
        let bytes = files::read_bytes(&path, name, MAX_SAVED_REPORT_BYTES)?;
        let text = String::from_utf8_lossy(&bytes);
        let json = html::embedded_data(&text).unwrap_or(&text).trim_start_matches('\u{feff}');
        let saved: serde_json::Value = serde_json::from_str(json).unwrap_or_default();
        let images = saved["images"].as_array().map_or(std::slice::from_ref(&saved), Vec::as_slice);
        let chosen = images.iter().find(|image| images.len() == 1 || image["class"].as_str() == class);
        if chosen.is_none() && images.len() > 1 {
            let classes: Vec<&str> = images.iter().filter_map(|image| image["class"].as_str()).collect();
            let problem =
                Diagnostic::new(Code::Usage, format!("{name} has the classes {}", classes.join(", ")));
            return Err(problem.hint("compare one of those; `diff` takes `--class`").invalid());
        }
        let inspection: Option<Inspection> =
            chosen.and_then(|image| serde_json::from_value(image.clone()).ok());
        inspection.map(|inspection| Inspection { image: name.to_owned(), ..inspection }).ok_or_else(|| {
            let hint = "save one with `inspect --json`, `check-image --json` or `report`; an archive is `docker-archive:FILE`";
            Diagnostic::new(Code::Unreadable, format!("{name} is not a saved report of this image")).hint(hint).invalid()
        })
    }
}

/// Where a command takes `CLASS|IMAGE`, a bare word is a class.
pub fn names_class(word: &str) -> bool {
    !word.contains(['/', ':', '@'])
}

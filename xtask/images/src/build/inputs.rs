//! All that a class's image is built from, as one key or digest. The commit of the checkout is no part of it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sandcast_core::dockerfile::render;
use sandcast_core::dockerfile::render::family;
use sandcast_core::host::home::cache_key;
use sandcast_core::host::{files, mirror};
use sandcast_core::manifest::{Base, Class, Recipe};
use sandcast_core::oci::Digest;
use sandcast_core::project::Project;
use sandcast_core::support::{Result, json};

use super::Job;
use super::base::BaseImage;
use super::prove::NORMALIZER_VERSION;

const DOCKERIGNORE: &str = ".dockerignore";

/// The cache's key for the content id of the image that these inputs last gave.
pub fn key(job: Job, base: &BaseImage) -> Result<String> {
    let Job { context, project, class, .. } = job;
    let dockerfile = render::dockerfile(class, &base.local_name).text();
    let recipe = Recipe::new(class, None, Base::default());
    let mut images = vec![Some(base.image.id.clone())];
    for copy in &class.manifest.copies {
        images.push(context.engine.find_image(&copy.pinned(class))?.map(|image| image.id));
    }
    let folder = project.context(&class.name);
    let mut context_files = Vec::new();
    for path in class.manifest.context_paths().map(String::as_str).chain([DOCKERIGNORE]) {
        // A file that is missing is the builder's to report.
        let Ok(top) = folder.join(path).canonicalize() else { continue };
        for entry in files::walk(&top, |_| false)? {
            let about = fs_err::symlink_metadata(entry.path())?;
            let content = match about.file_type() {
                kind if kind.is_file() => files::sha256_of(entry.path())?,
                kind if kind.is_symlink() => fs_err::read_link(entry.path())?.display().to_string(),
                _ => String::new(),
            };
            context_files.push((entry.path().display().to_string(), about.mode(), content));
        }
    }
    let inputs = (NORMALIZER_VERSION, job.tag()?, dockerfile, recipe, &class.hot, images, context_files);
    Ok(cache_key("inputs", &inputs))
}

/// The same on every machine and in every checkout. `None` unless the class and all its ancestors are locked, since
/// only then do equal inputs mean an equal image.
pub fn of_release(project: &Project, class: &Class) -> Result<Option<Digest>> {
    let mut generations = Vec::new();
    for one in class.lineage() {
        let Some(lock) = one.lock_digest() else { return Ok(None) };
        let folder = project.context(&one.name);
        let mut marks = Vec::new();
        for path in one.manifest.context_paths().map(String::as_str).chain([DOCKERIGNORE]) {
            if path != DOCKERIGNORE || fs_err::exists(folder.join(path))? {
                let of_path = mirror::marks(&folder.join(path), Path::new(path))?;
                marks.extend(of_path.into_iter().map(|(path, mark)| (path.display().to_string(), mark)));
            }
        }
        generations.push((one.manifest.digest(), lock, marks, &one.hot));
    }
    // As the builder reads it: a comment changes nothing.
    let instructions =
        Vec::from_iter(family::committed(class).instructions.into_iter().map(|instruction| instruction.text));
    Ok(Some(Digest::of(json::compact(&(NORMALIZER_VERSION, instructions, generations)))))
}

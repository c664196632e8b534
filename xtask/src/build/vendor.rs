//! Saving every file that a locked class downloads.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;
use sha2::{Digest, Sha512};

use super::closure::{self, VENDOR_FOLDER};
use super::platforms;
use super::{BuildOptions, Job, base::BaseImage};
use crate::dockerfile::render::lock_files;
use crate::host::files;
use crate::image::Context;
use crate::manifest::{lock::npm_file, locked::Mode};
use crate::oci::sha256_hex;
use crate::project::{locking, resolve};
use crate::support::{Exit, Result, problem};

/// Gives how many files the classes need.
pub fn vendor(context: &Context, names: &[String], options: &BuildOptions) -> Result<usize> {
    let project = context.project()?;
    let classes = closure::locked_classes(context, &project, names)?;
    let mut files = 0;
    for class in &classes {
        for options in &platforms::runnable(context, class, options)? {
            files += vendor_one(Job { context, project: &project, class, options })?;
        }
    }
    Ok(files)
}

fn vendor_one(job @ Job { context, project, class, options }: Job) -> Result<usize> {
    locking::current(class)?;
    let (folder, platform) =
        (project.root.join(VENDOR_FOLDER), BaseImage::of(context, class, options)?.image.config.platform);
    let wanted =
        lock_files::vendored(&class.manifest, closure::closure(class, &platform)?, &platform.architecture);
    let missing = || wanted.iter().filter(|(stored, _)| !folder.join(stored).exists());
    // A file is stored under the sum that it really has, and only if the lock has that sum.
    let store = |bytes: Vec<u8>| {
        let integrity = format!("sha512-{}", BASE64_STANDARD.encode(Sha512::digest(&bytes)));
        let names = [sha256_hex(&bytes), npm_file(&json!({ "integrity": integrity }))];
        let mut matching = missing().filter(|(stored, _)| names.contains(stored));
        matching.try_for_each(|(stored, _)| files::write(&folder.join(stored), &bytes))
    };
    for (url, sum) in class.manifest.downloads(&platform.architecture) {
        if !folder.join(sum).exists() {
            store(resolve::bytes(url)?)?;
        }
    }
    if missing().next().is_some() {
        let kept = closure::kept_by(job, Mode::Vendor)?;
        for file in files::walk(&kept.path, |_| false)?.iter().filter(|entry| entry.file_type().is_file()) {
            store(fs_err::read(file.path())?)?;
        }
    }
    let unmatched = missing().map(|(_, name)| {
        let problem = problem!(Unresolved, "nothing that was downloaded matches {name}");
        problem.hint("the source no longer serves what was locked")
    });
    Exit::Outside.unless_empty(unmatched.collect()).map(|()| wanted.len())
}

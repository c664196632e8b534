//! The vendor folder: every file that a locked class downloads and, if asked, its base.

use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use sandcast_core::dockerfile::render::lock_files;
use sandcast_core::host::files;
use sandcast_core::manifest::lock::npm_file;
use sandcast_core::manifest::locked::{Mode, VENDOR_FOLDER};
use sandcast_core::manifest::{Class, Format, downloads};
use sandcast_core::oci::document::{MAX_DOCUMENT_BYTES, corrupt};
use sandcast_core::oci::{self, Descriptor, Platform, RawManifest, sha256_hex};
use sandcast_core::project::{Project, locking};
use sandcast_core::support::{Exit, Result, problem};
use serde_json::json;
use sha2::{Digest, Sha512};

use super::base::BaseImage;
use super::{BuildOptions, Job, closure, download, platforms};
use crate::engine::secrets;
use crate::image::{Blob, Blobs, Context, Image, parse_reference, verified};

/// Saves every download of these classes in the vendor folder. Gives how many files they need.
pub fn vendor(context: &Context, names: &[String], options: &BuildOptions, with_base: bool) -> Result<usize> {
    let project = context.project()?;
    let classes = closure::locked_classes(context, &project, names)?;
    let mut files = 0;
    for class in &classes {
        for options in &platforms::runnable(context, class, options)? {
            let job = Job { context, project: &project, class, options };
            files += vendor_one(job)?;
            if with_base && class.parent.is_none() {
                files += keep_base(job)?;
            }
        }
    }
    Ok(files)
}

fn vendor_one(job @ Job { context, project, class, options }: Job) -> Result<usize> {
    locking::current(class)?;
    let folder = project.root.join(VENDOR_FOLDER);
    let platform = BaseImage::of(context, class, options)?.image.config.platform;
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
    let secrets = secrets::read(&context.cwd, &context.build_secrets, &class.manifest.build_secrets)?;
    for (url, sum) in class.manifest.downloads(&platform.architecture) {
        if !folder.join(sum).exists() {
            store(download::bytes(url, &secrets)?)?;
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

/// Whether a build can take all its downloads from the vendor folder. It cannot unpack what needs a tool from apt.
pub fn is_enough(Job { project, class, .. }: Job, platform: &Platform) -> Result<bool> {
    let needs_tool = class.manifest.binaries.iter().any(|binary| {
        binary.format() == Format::Zip
            || binary.url.values().iter().any(|url| downloads::unpacker(url).is_some())
    });
    Ok(!needs_tool && locking::unvendored(&project.root, class, &closure::platform_key(platform))? == Some(0))
}

/// The class's base as the vendor folder has it, if it does.
pub fn kept_base(context: &Context, class: &Class, platform: Option<&Platform>) -> Result<Option<Image>> {
    let (Some(lock), Some(root)) = (&class.lock, Project::root_above(&context.cwd.0)) else {
        return Ok(None);
    };
    let folder = Folder(root.join(VENDOR_FOLDER));
    if !fs_err::exists(folder.0.join(lock.base.digest.hex()))? {
        return Ok(None);
    }
    let manifest = folder.manifest(&lock.base.digest)?;
    let own = context.engine.platform()?;
    let platform = platform.unwrap_or(&own);
    let is_kept = |child: &Descriptor| {
        child.platform.as_ref().is_some_and(|its| platform.accepts(its))
            && folder.0.join(child.digest.hex()).exists()
    };
    if manifest.parsed.manifests.is_some() && !manifest.parsed.children().iter().any(is_kept) {
        return Ok(None);
    }
    Image::from_manifest(Arc::new(folder), manifest, Some(platform)).map(Some)
}

/// Saves one platform of the base as its registry has it, so that the lock's digest still proves it. Gives how many files that is.
fn keep_base(job @ Job { context, project, class, .. }: Job) -> Result<usize> {
    let Some(lock) = class.lock.as_ref().filter(|lock| !lock.base.is_local) else {
        let problem = problem!(Usage, "the base of `{}` is in no registry", class.name);
        return Err(problem.hint("push it, and lock the class again; or leave out `--with-base`").invalid());
    };
    let folder = project.root.join(VENDOR_FOLDER);
    let repository = context.source(&parse_reference(&class.pinned_base())?);
    let platform = job.platform()?.map_or_else(|| context.engine.platform(), Ok)?;
    let mut manifests = vec![repository.manifest(lock.base.digest.as_str())?];
    let own = manifests[0]
        .parsed
        .children()
        .iter()
        .filter(|child| child.platform.as_ref().is_some_and(|its| platform.accepts(its)));
    for child in Vec::from_iter(own.cloned()) {
        manifests.push(repository.manifest(child.digest.as_str())?);
    }
    let blobs = Vec::from_iter(manifests.iter().flat_map(|manifest| manifest.parsed.blobs()));
    fs_err::create_dir_all(&folder)?;
    for blob in blobs.iter().filter(|blob| !folder.join(blob.digest.hex()).exists()) {
        let (mut staged, _remove) = files::stage(&folder.join(blob.digest.hex()))?;
        std::io::copy(&mut repository.blob(blob)?, &mut staged)?;
        fs_err::rename(staged.path(), folder.join(blob.digest.hex()))?;
    }
    // The topmost comes last, since a build takes that for the sign that all is there.
    for manifest in manifests.iter().rev() {
        files::write(&folder.join(manifest.digest.hex()), &manifest.bytes)?;
    }
    Ok(blobs.len() + manifests.len())
}

/// The vendor folder, as a store of blobs.
struct Folder(PathBuf);

impl Blobs for Folder {
    fn manifest(&self, digest: &oci::Digest) -> Result<RawManifest> {
        let manifest = RawManifest::parse(files::read_bytes(
            &self.0.join(digest.hex()),
            digest.hex(),
            MAX_DOCUMENT_BYTES,
        )?)?;
        if manifest.digest != *digest {
            return Err(corrupt(format!("{VENDOR_FOLDER}/{} does not match its name", digest.hex())));
        }
        Ok(manifest)
    }

    fn blob(&self, blob: &Descriptor) -> Result<Blob> {
        Ok(verified(fs_err::File::open(self.0.join(blob.digest.hex()))?, blob))
    }
}

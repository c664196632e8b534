//! What `lock`, `vendor` and every build of a locked class share.

use std::path::{Path, PathBuf};

use crate::diagnostic::{Code, Diagnostic, Location, Result};
use crate::engine::{Engine, EngineImage};
use crate::host::files::{self, Scratch};
use crate::lockfile::{Closure, Lock, PinnedImage};
use crate::manifest::Class;
use crate::oci::Platform;
use crate::project::Project;
use crate::render::lock_files;
use crate::render::locked::{self, Mode};

pub const VENDOR_FOLDER: &str = "vendor/sandcast";

/// The class's lock, which must be of its manifest as it is now.
pub fn current(class: &Class) -> Result<Option<&Lock>> {
    match &class.lock {
        Some(lock) if lock.manifest != class.manifest.digest() => {
            Err(stale(class, "the manifest has changed since it was locked".into()).refused())
        }
        lock => Ok(lock.as_ref()),
    }
}

pub fn stale(class: &Class, message: String) -> Diagnostic {
    Diagnostic::new(Code::StaleLock, message)
        .at(Location::new(Lock::path(&class.name), 1))
        .hint(format!("run `sandcast lock {}`", class.name))
}

pub fn steps_note(class: &Class) -> Option<Diagnostic> {
    let note =
        Diagnostic::new(Code::OutsideLock, format!("the steps of `{}` are outside its lock", class.name));
    (!class.manifest.steps.is_empty())
        .then(|| note.at(class.locate("steps/0")).hint("whatever they fetch can still change"))
}

pub fn closure<'a>(class: &'a Class, platform: &Platform) -> Result<&'a Closure> {
    let closure = class.lock.as_ref().and_then(|lock| lock.platforms.get(&platform_key(platform)));
    closure.ok_or_else(|| stale(class, format!("`{}` is not locked for {platform}", class.name)).refused())
}

pub fn platform_key(platform: &Platform) -> String {
    format!("linux/{}", platform.architecture)
}

pub fn pin(reference: &str, image: &EngineImage) -> PinnedImage {
    let pushed = image.digest_in(reference);
    PinnedImage {
        reference: reference.to_owned(),
        is_local: pushed.is_none(),
        digest: pushed.unwrap_or_else(|| image.id.clone()),
    }
}

/// Refuses a base or a copied image that is not the one in the lock.
pub fn hold_images(class: &Class, engine: &Engine, base: &EngineImage) -> Result<()> {
    let Some(lock) = &class.lock else { return Ok(()) };
    let hold = |pinned: &PinnedImage, image: &EngineImage| {
        if image.id == pinned.digest
            || image.repo_digests.iter().any(|known| known.digest.as_ref() == Some(&pinned.digest))
        {
            return Ok(());
        }
        let message = format!(
            "the lock holds {} to {}, but this build would use {}",
            pinned.reference,
            pinned.digest,
            image.digest(&pinned.reference)
        );
        Err(stale(class, message)
            .hint(format!(
                "build on the locked image, or move the lock: `sandcast lock {} --update`",
                class.name
            ))
            .refused())
    };
    hold(&lock.base, base)?;
    lock.images
        .values()
        .filter(|pinned| pinned.is_local)
        .try_for_each(|pinned| hold(pinned, &engine.image(&pinned.reference)?))
}

/// A copy of the class's build context, with the lock's files as this mode needs them.
pub fn context_for(project: &Project, class: &Class, mode: Mode, platform: &Platform) -> Result<Scratch> {
    let scratch = files::gather(&project.context(&class.name), class.manifest.context_paths())?;
    for file in
        class.lock.iter().flat_map(|lock| lock_files::generated(&class.name, &class.manifest, lock, mode))
    {
        files::write(
            &scratch.path.join(Path::new(&file.path).iter().skip(2).collect::<PathBuf>()),
            file.text,
        )?;
    }
    if mode == Mode::Offline {
        let folder = scratch.path.join(locked::VENDOR);
        fs_err::create_dir_all(&folder)?;
        let closure = closure(class, platform)?;
        for (name, text) in lock_files::vendored_npm_locks(&class.manifest, closure) {
            fs_err::write(folder.join(name), text)?;
        }
        for (stored, name) in lock_files::vendored(&class.manifest, closure, &platform.architecture) {
            fs_err::copy(project.root.join(VENDOR_FOLDER).join(stored), folder.join(&name)).map_err(
                |error| {
                    Diagnostic::new(Code::Unreadable, format!("a vendored file is missing: {error}"))
                        .hint(format!("run `sandcast vendor {}`", class.name))
                        .invalid()
                },
            )?;
        }
    }
    Ok(scratch)
}

/// What a build that was run only for its downloads kept.
pub fn kept_by(image: &crate::image::Image) -> Result<Scratch> {
    let (engine, scratch) = (Engine::new(), Scratch::new()?);
    let container = engine.create(&["--entrypoint=true", image.id.as_str()])?;
    engine.read(&["cp", &format!("{}:{}/.", container.id, locked::KEPT), &scratch.path.to_string_lossy()])?;
    Ok(scratch)
}

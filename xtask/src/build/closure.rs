//! What `lock`, `vendor` and every build of a locked class share.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::dockerfile::render::lock_files;
use crate::engine::{Engine, EngineImage};
use crate::host::files::{self, Scratch};
use crate::manifest::Class;
use crate::manifest::lock::{Closure, Deb, Lock, PinnedImage, Wheel};
use crate::manifest::locked::{self, Mode};
use crate::manifest::requirement::{apt_name, normalize_pip_name};
use crate::oci::Platform;
use crate::oci::document::parse_json;
use crate::project::Project;
use crate::support::diagnostic::{Code, Diagnostic, Location, Result};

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

pub fn none_is_locked() -> Diagnostic {
    Diagnostic::new(Code::OutsideLock, "no class has a lock, so there was nothing to do")
        .hint("`sandcast lock CLASS` makes one")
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

/// What a build in [`Mode::Resolve`] installed, from the folder that it kept.
pub fn read_closure(class: &Class, kept: &Path, architecture: &str) -> Result<Closure> {
    let read = |name: &str| std::fs::read_to_string(kept.join(name)).unwrap_or_default();
    let (installed, automatic) = (read("installed"), read("automatic"));
    let (installed, automatic): (HashSet<&str>, HashSet<&str>) =
        (installed.lines().collect(), automatic.lines().collect());
    let own_downloads = class.manifest.downloads(architecture);
    let mut closure = Closure::default();
    for line in read("debs").lines() {
        let [sha256, name, version] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
        if installed.contains(format!("installed {name} {version}").as_str())
            && !own_downloads.iter().any(|(_, sum)| sum == sha256)
        {
            closure.apt.insert(
                name.to_owned(),
                Deb {
                    version: version.to_owned(),
                    sha256: sha256.to_owned(),
                    automatic: automatic.contains(apt_name(name)),
                },
            );
        }
    }
    for file in files::names_in(&kept.join("pip")) {
        let [name, version, ..] = file.split('-').collect::<Vec<_>>()[..] else { continue };
        let sha256 = files::sha256_of(&kept.join("pip").join(&file))?;
        closure.pip.insert(
            normalize_pip_name(name),
            Wheel { version: version.to_owned(), file: file.clone(), sha256 },
        );
    }
    for (index, entry) in class.manifest.npm.iter().enumerate() {
        let lock: Value = parse_json("npm's lock file", read(&format!("npm/{index}.json")).as_bytes())?;
        let mut packages: BTreeMap<String, Value> =
            serde_json::from_value(lock["packages"].clone()).unwrap_or_default();
        packages.remove("");
        // A registry's archives are under `/-/`. Without the address, npm asks whichever mirror it has.
        let is_noise = |key: &str, value: &Value| {
            ["funding", "deprecated"].contains(&key)
                || (key == "resolved" && value.as_str().is_some_and(|url| url.contains("/-/")))
        };
        packages
            .values_mut()
            .filter_map(Value::as_object_mut)
            .for_each(|package| package.retain(|key, value| !is_noise(key, value)));
        closure.npm.insert(entry.spec().to_owned(), packages);
    }
    Ok(closure)
}

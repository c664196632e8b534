//! What `lock`, `vendor` and every build of a locked class share.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use sandcast_core::dockerfile::render::lock_files;
use sandcast_core::host::{Scratch, files};
use sandcast_core::manifest::kinds::conda::Archive;
use sandcast_core::manifest::kinds::{conda, pipx};
use sandcast_core::manifest::lock::{Deb, Wheel};
use sandcast_core::manifest::locked::{Mode, VENDOR_FOLDER};
use sandcast_core::manifest::requirement::{apt_name, normalize_pip_name, pip_name};
use sandcast_core::manifest::{Class, Closure, PinnedImage, locked};
use sandcast_core::oci::Platform;
use sandcast_core::oci::document::parse_json;
use sandcast_core::project::Project;
use sandcast_core::project::locking::stale;
use sandcast_core::support::{Result, problem};
use serde_json::Value;

use super::{Job, raw};
use crate::engine::{Engine, EngineImage};
use crate::image::Context;

/// The named classes or, if none is named, those that have a lock.
pub fn locked_classes(context: &Context, project: &Project, names: &[String]) -> Result<Vec<Class>> {
    let mut classes = project.classes(names)?;
    classes.retain(|class| class.lock.is_some() || !names.is_empty());
    if classes.is_empty() {
        let note = problem!(OutsideLock, "no class has a lock, so there was nothing to do");
        context.note(note.hint("`sandcast lock CLASS` makes one"));
    }
    Ok(classes)
}

/// What the class's lock holds for this platform.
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
pub fn hold_images(class: &Class, engine: &Engine, base: Option<&EngineImage>) -> Result<()> {
    let Some(lock) = &class.lock else { return Ok(()) };
    let hold = |pinned: &PinnedImage, image: &EngineImage| {
        if image.id == pinned.digest
            || image.repo_digests.iter().any(|known| known.digest.as_ref() == Some(&pinned.digest))
        {
            return Ok(());
        }
        let (PinnedImage { reference, digest, .. }, other) = (pinned, image.digest(&pinned.reference));
        let message = format!("the lock holds {reference} to {digest}, but this build would use {other}");
        let hint =
            format!("build on the locked image, or move the lock: `sandcast lock {} --update`", class.name);
        Err(stale(class, message).hint(hint).refused())
    };
    base.iter().try_for_each(|base| hold(&lock.base, base))?;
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
        let inside: PathBuf = Path::new(&file.path).iter().skip(2).collect();
        files::write(&scratch.path.join(inside), file.text)?;
    }
    if mode == Mode::Offline {
        let folder = scratch.path.join(locked::VENDOR);
        fs_err::create_dir_all(&folder)?;
        let closure = closure(class, platform)?;
        for (name, text) in lock_files::vendored_npm_locks(&class.manifest, closure) {
            fs_err::write(folder.join(name), text)?;
        }
        for (stored, name) in lock_files::vendored(&class.manifest, closure, &platform.architecture) {
            let problem = problem!(Unreadable, "a vendored file is missing");
            let hint = format!("run `sandcast vendor {}`", class.name);
            let copied = fs_err::copy(project.root.join(VENDOR_FOLDER).join(stored), folder.join(&name));
            copied.map_err(|error| problem.because(error).hint(hint).invalid())?;
        }
    }
    Ok(scratch)
}

/// Builds a class only for its downloads, and gives what that kept.
pub fn kept_by(job: Job, mode: Mode) -> Result<Scratch> {
    let context = job.context;
    let raw = raw::of_class(job, mode)?;
    let scratch = Scratch::new()?;
    let container = context.engine.create(&["--entrypoint=true", raw.image.id.as_str()])?;
    let kept = format!("{}:{}/.", container.id, locked::KEPT);
    context.engine.read(&["cp", &kept, &scratch.path.to_string_lossy()])?;
    Ok(scratch)
}

/// What a build in [`Mode::Resolve`] installed, from the folder that it kept.
pub fn read_closure(class: &Class, kept: &Path, architecture: &str) -> Result<Closure> {
    // A base without apt has nothing to say of what is automatic.
    let read = |name: &str| fs_err::read_to_string(kept.join(name));
    let installed = read("installed")?;
    let debs = read("debs")?;
    let automatic = if debs.is_empty() { String::new() } else { read("automatic")? };
    let (installed, automatic): (HashSet<&str>, HashSet<&str>) =
        (installed.lines().collect(), automatic.lines().collect());
    let own_downloads = class.manifest.downloads(architecture);
    let mut closure = Closure::default();
    for line in debs.lines() {
        let [sha256, name, version] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
        if installed.contains(format!("installed {name} {version}").as_str())
            && !own_downloads.iter().any(|(_, sum)| sum == sha256)
        {
            let automatic = automatic.contains(apt_name(name));
            closure
                .apt
                .insert(name.into(), Deb { version: version.into(), sha256: sha256.into(), automatic });
        }
    }
    closure.pip = wheels_in(&kept.join("pip"))?;
    for spec in &class.manifest.pipx {
        closure.pipx.insert(pip_name(spec), wheels_in(&kept.join(pipx::list_name(spec)))?);
    }
    for file in files::names_in(&kept.join("conda"))?.iter().filter(|file| file.ends_with(".json")) {
        let CondaRecord { name, version, subdir, r#fn, sha256, depends } =
            parse_json(file, read(&format!("conda/{file}"))?.as_bytes())?;
        let needs = BTreeSet::from_iter(
            depends.iter().map(|spec| conda::name(spec).to_owned()).filter(|name| !name.starts_with("__")),
        );
        closure.conda.insert(
            name,
            Archive {
                version,
                url: format!("{}/{subdir}/{fn}", conda::CHANNEL),
                sha256,
                needs: Vec::from_iter(needs),
            },
        );
    }
    for (index, entry) in class.manifest.npm.iter().enumerate() {
        let lock: Value = parse_json("npm's lock file", read(&format!("npm/{index}.json"))?.as_bytes())?;
        let mut packages: BTreeMap<String, Value> =
            parse_json("npm's lock file", lock["packages"].to_string().as_bytes())?;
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

fn wheels_in(folder: &Path) -> Result<BTreeMap<String, Wheel>> {
    let mut wheels = BTreeMap::new();
    for file in files::names_in(folder)? {
        let [name, version, ..] = file.split('-').collect::<Vec<_>>()[..] else { continue };
        wheels.insert(
            normalize_pip_name(name),
            Wheel {
                version: version.to_owned(),
                file: file.clone(),
                sha256: files::sha256_of(&folder.join(&file))?,
            },
        );
    }
    Ok(wheels)
}

/// A file of `conda-meta`.
#[derive(serde::Deserialize)]
struct CondaRecord {
    name: String,
    version: String,
    subdir: String,
    r#fn: String,
    sha256: String,
    depends: Vec<String>,
}

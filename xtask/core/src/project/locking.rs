//! Whether a class's lock still holds.

use crate::dockerfile::render::lock_files;
use crate::host::Root;
use crate::manifest::locked::VENDOR_FOLDER;
use crate::manifest::{Class, Lock};
use crate::oci::Platform;
use crate::support::{Code, Diagnostic, Location, Result, count, problem};

/// The class's lock, which must be of its manifest, and of its parent's lock, as they are now.
pub fn current(class: &Class) -> Result<Option<&Lock>> {
    if let Some(parent) = &class.parent {
        current(parent)?;
        if class.lock.as_ref().is_some_and(|lock| Some(&lock.base.digest) != parent.lock_digest().as_ref()) {
            return Err(stale(
                class,
                format!("`{}` has changed since `{}` was locked on it", parent.name, class.name),
            )
            .refused());
        }
    }
    match &class.lock {
        Some(lock) if lock.manifest != class.manifest.digest() => {
            Err(stale(class, "the manifest has changed since it was locked".into()).refused())
        }
        lock => Ok(lock.as_ref()),
    }
}

/// The finding for a lock that must be made again.
pub fn stale(class: &Class, message: String) -> Diagnostic {
    let hint = format!("run `sandcast lock {}`", class.name);
    Diagnostic::new(Code::StaleLock, message).at(Location::new(Lock::path(&class.name), 1)).hint(hint)
}

/// The note that a class's steps are outside its lock, if it has any.
pub fn steps_note(class: &Class) -> Option<Diagnostic> {
    let note = problem!(OutsideLock, "the steps of `{}` are outside its lock", class.name);
    if class.manifest.steps.is_empty() {
        None
    } else {
        Some(note.at(class.locate("steps/0")).hint("whatever they fetch can still change"))
    }
}

pub fn lacking_platforms(class: &Class) -> Vec<Diagnostic> {
    let lacking =
        class.manifest.platforms.iter().filter(|platform| {
            class.lock.as_ref().is_some_and(|lock| !lock.platforms.contains_key(*platform))
        });
    let hint = format!("run `sandcast lock {}` on such a machine, or under emulation", class.name);
    lacking
        .map(|platform| stale(class, format!("`{}` is not locked for {platform}", class.name)).hint(&hint))
        .collect()
}

/// How many of the files that a class's lock names for a platform the vendor folder lacks. `None` if there is no such
/// folder, or no such lock.
pub fn unvendored(root: &Root, class: &Class, platform: &str) -> Result<Option<usize>> {
    let Some(closure) = class.lock.as_ref().and_then(|lock| lock.platforms.get(platform)) else {
        return Ok(None);
    };
    if !root.has(VENDOR_FOLDER)? {
        return Ok(None);
    }
    let architecture = Platform::parse(platform).unwrap_or_default().architecture;
    let mut lacking = 0;
    for (stored, _) in lock_files::vendored(&class.manifest, closure, &architecture) {
        lacking += usize::from(!root.has(&format!("{VENDOR_FOLDER}/{stored}"))?);
    }
    Ok(Some(lacking))
}

pub fn vendor_note(root: &Root, class: &Class) -> Result<Option<Diagnostic>> {
    for platform in class.lock.iter().flat_map(|lock| lock.platforms.keys()) {
        if let Some(lacking @ 1..) = unvendored(root, class, platform)? {
            let note = problem!(
                OutsideLock,
                "{VENDOR_FOLDER} lacks {} that `{}` needs on {platform}",
                count(lacking, "file"),
                class.name
            );
            let hint = format!("its builds ask the mirrors until `sandcast vendor {}` has run", class.name);
            return Ok(Some(note.at(Location::new(Lock::path(&class.name), 1)).hint(hint)));
        }
    }
    Ok(None)
}

//! Whether a class's lock still holds.

use crate::manifest::{Class, Lock};
use crate::support::{Code, Diagnostic, Location, Result, problem};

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
    let hint = format!("run `sandcast lock {}`", class.name);
    Diagnostic::new(Code::StaleLock, message).at(Location::new(Lock::path(&class.name), 1)).hint(hint)
}

pub fn steps_note(class: &Class) -> Option<Diagnostic> {
    let note = problem!(OutsideLock, "the steps of `{}` are outside its lock", class.name);
    (!class.manifest.steps.is_empty())
        .then(|| note.at(class.locate("steps/0")).hint("whatever they fetch can still change"))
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

//! Putting what was lifted into the draft, where the order of the Dockerfile allows that.

use std::collections::HashSet;
use std::path::Path;

use sandcast_core::manifest::kinds::conda;
use sandcast_core::manifest::requirement::{apt_name, apt_package, pip_name};
use sandcast_core::manifest::{File, Kind};

use super::draft::Draft;
use super::lift::Lift;

impl Lift {
    /// Adds the entry, unless that would move it ahead of a step that it depends on.
    pub fn apply(self, draft: &mut Draft) -> bool {
        let kind = match self {
            Self::Implied | Self::AptUpdate => {
                draft.record("sandcast's own housekeeping");
                return true;
            }
            Self::Apt { packages, recommends }
                if packages.iter().all(|package| draft.obstacle(Kind::Apt, package).is_none()) =>
            {
                if recommends {
                    // apt brings nothing for a package that it has installed already.
                    let installed =
                        HashSet::<_>::from_iter(draft.manifest.apt.iter().map(|entry| apt_name(entry)));
                    let names = packages.iter().map(|package| apt_name(package));
                    let names = names.filter(|name| !installed.contains(name)).map(str::to_owned).collect();
                    replace_by(&mut draft.manifest.recommends, names, |name| name.to_owned());
                }
                replace_by(&mut draft.manifest.apt, packages, |package| apt_package(package).to_owned());
                Kind::Apt
            }
            Self::AptSource(source) if draft.admits(Kind::AptSources) => {
                draft.manifest.apt_sources.push(source);
                Kind::AptSources
            }
            Self::User(user)
                if draft.admits(Kind::Users) && !draft.has_step_after(Kind::Users, &[&user.home()]) =>
            {
                draft.manifest.users.push(user);
                Kind::Users
            }
            Self::Binary(binary) if draft.admits_path(Kind::Binaries, &binary.path()) => {
                draft.manifest.binaries.push(binary);
                Kind::Binaries
            }
            Self::Files(files) if files.iter().all(|file| draft.admits_path(Kind::Files, &file.path)) => {
                files.into_iter().for_each(|file| draft.add_file(file));
                Kind::Files
            }
            Self::Change { paths, owner, mode, is_recursive }
                if paths.iter().all(|path| can_change(draft, path, is_recursive)) =>
            {
                let is_wanted = |file: &&mut File| {
                    paths.iter().any(|path| {
                        file.path == *path || (is_recursive && Path::new(&file.path).starts_with(path))
                    })
                };
                for file in draft.manifest.files.iter_mut().filter(is_wanted) {
                    (file.owner, file.mode) =
                        (owner.clone().or(file.owner.take()), mode.clone().or(file.mode.take()));
                }
                Kind::Files
            }
            Self::Remove(paths) if draft.is_untouched() => {
                draft.manifest.remove.extend(paths);
                Kind::Remove
            }
            Self::Npm(entries) if draft.admits(Kind::Npm) => {
                replace_by(&mut draft.manifest.npm, entries, |entry| entry.name().to_owned());
                Kind::Npm
            }
            Self::Conda(specs) if draft.admits(Kind::Conda) => {
                replace_by(&mut draft.manifest.conda, specs, |spec| conda::name(spec).to_owned());
                Kind::Conda
            }
            Self::Pipx(specs) if draft.admits(Kind::Pipx) => {
                replace_by(&mut draft.manifest.pipx, specs, |spec| pip_name(spec));
                Kind::Pipx
            }
            Self::Pip(specs) if draft.admits(Kind::Pip) && !drops_extras(draft, &specs) => {
                replace_by(&mut draft.manifest.pip, specs, |spec| pip_name(spec));
                Kind::Pip
            }
            held_back => {
                let obstacle = match held_back {
                    Self::Apt { packages, .. } => {
                        packages.iter().find_map(|package| draft.obstacle(Kind::Apt, package))
                    }
                    Self::AptSource(_) => draft.obstacle(Kind::AptSources, ""),
                    Self::Npm(_) => draft.obstacle(Kind::Npm, ""),
                    Self::Conda(_) => draft.obstacle(Kind::Conda, ""),
                    Self::Pipx(_) => draft.obstacle(Kind::Pipx, ""),
                    Self::Pip(_) => {
                        draft.obstacle(Kind::Pip, "").or(Some("has installed it with other extras".into()))
                    }
                    Self::Binary(_) => Some("may use its path".into()),
                    _ => None,
                };
                if let Some(what) = obstacle {
                    draft.explain(format!("an earlier step {what}"));
                }
                return false;
            }
        };
        draft.reach(kind);
        true
    }
}

/// Whether a `chmod` or `chown` can go into an entry. That holds only for what one entry made, and nothing else has
/// touched or filled.
fn can_change(draft: &Draft, path: &str, is_recursive: bool) -> bool {
    let manifest = &draft.manifest;
    let inside = manifest.files.iter().filter(|file| Path::new(&file.path).starts_with(path));
    let is_shallow = inside
        .clone()
        .all(|file| file.path == path || Path::new(&file.path).parent() == Some(Path::new(path)));
    let holds_others = manifest.binaries.iter().any(|binary| Path::new(&binary.path()).starts_with(path))
        || manifest.copies.iter().any(|copy| Path::new(&copy.path).starts_with(path));
    // Packages fill these, and `chown -R` of an entry's folder would not reach what they put there.
    let is_shared = is_recursive
        && (path.starts_with("/usr")
            || path.starts_with("/var")
            || manifest.users.iter().any(|user| user.home() == path));
    inside.clone().any(|file| file.path == path && file.link.is_none())
        && (!is_recursive || is_shallow)
        && (is_recursive || !draft.copied_folders.contains(path))
        && !holds_others
        && !is_shared
        && !draft.is_touched(Kind::Env, path)
        && !draft.has_step_after(Kind::Files, &["useradd", "adduser", "groupadd"])
}

/// A second install keeps what the extras of the first brought, which one entry for both would not.
fn drops_extras(draft: &Draft, specs: &[String]) -> bool {
    let mut with_extras = draft.manifest.pip.iter().filter(|earlier| earlier.contains('['));
    with_extras.any(|earlier| specs.iter().any(|spec| spec != earlier && pip_name(spec) == pip_name(earlier)))
}

/// A later install of a package wins over an earlier one.
fn replace_by<T>(list: &mut Vec<T>, items: Vec<T>, name: impl Fn(&T) -> String) {
    let mut seen = HashSet::new();
    *list =
        std::mem::take(list).into_iter().chain(items).rev().filter(|item| seen.insert(name(item))).collect();
    list.reverse();
}

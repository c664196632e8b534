//! Making a lock: a real build with the old lock as a preference, and a list of what that installed.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::{BuildOptions, Job, base::BaseImage, closure, platforms};
use crate::engine::EngineImage;
use crate::image::{Context, Image, parse_reference};
use crate::inventory::PackageKind;
use crate::inventory::audit::Ecosystem;
use crate::manifest::kinds::conda;
use crate::manifest::lock::{self, Move, Wheel};
use crate::manifest::requirement::{apt_name, normalize_pip_name, pip_name};
use crate::manifest::validate::made_of;
use crate::manifest::{Class, Closure, CopiedPath, Lock, PinnedImage, locked::Mode};
use crate::project::{Project, check, locking};
use crate::support::{Code, Diagnostic, Exit, Result, problem};

#[derive(Serialize)]
pub struct Locked {
    pub class: String,
    pub lock: String,
    pub moved: Vec<Move>,
}

pub struct Locker<'a> {
    pub context: &'a Context,
    /// What may move to the newest. An empty list means everything.
    pub update: Option<&'a [String]>,
    pub options: &'a BuildOptions,
    /// Python packages that go from one version to exactly another, and not to the newest.
    pub wheels: &'a [[String; 3]],
}

impl Locker<'_> {
    pub fn lock(&self, names: &[String]) -> Result<Vec<Locked>> {
        let project = self.context.project()?;
        let classes = if self.update.is_some() {
            closure::locked_classes(self.context, &project, names)?
        } else {
            project.classes(names)?
        };
        self.refuse_unknown_names(&classes)?;
        let lock_one = |class: Class| {
            let (lock, moved) = self.relock(&project, &class)?;
            self.explain_unmoved(&class, &moved);
            self.context.note_all(locking::steps_note(&class));
            let (path, text) = (Lock::path(&class.name), lock.text());
            let class = Class { lock: Some(lock), ..class };
            project.root.write(&check::generated(&class)?, &[(path.clone(), text)], false)?;
            Ok(Locked { class: class.name, lock: path, moved })
        };
        classes.into_iter().map(lock_one).collect()
    }

    /// Writes nothing.
    pub fn relock(&self, project: &Project, class: &Class) -> Result<(Lock, Vec<Move>)> {
        let lock = self.resolve(project, class)?;
        let moved = lock.moves_since(class.lock.as_ref());
        self.refuse_surprises(class, &moved).map(|()| (lock, moved))
    }

    fn explain_unmoved(&self, class: &Class, moved: &[Move]) {
        for name in
            self.update.into_iter().flatten().filter(|name| {
                moved.iter().all(|one| normalize_pip_name(&one.name) != normalize_pip_name(name))
            })
        {
            let is_pinned = is_pinned_by_manifest(class, &normalize_pip_name(name))
                || is_pinned_by_manifest(class, name)
                || class.manifest.npm.iter().any(|entry| entry.name() == name);
            let (why, hint) = match is_pinned {
                true => ("the manifest pins it", "raise it there: `sandcast add` finds the newest"),
                false => (
                    "its source has nothing newer that the other packages allow",
                    "check the mirror, or any `snapshot`",
                ),
            };
            self.context
                .note(problem!(StaleLock, "`{name}` did not move in `{}`: {why}", class.name).hint(hint));
        }
    }

    fn resolve(&self, project: &Project, class: &Class) -> Result<Lock> {
        let (Self { context, options, .. }, old, manifest) = (self, class.lock.as_ref(), &class.manifest);
        let base = match &options.base {
            Some(given) => self.confirmed_pin(given, &BaseImage::of(context, class, options)?.image)?,
            None => self.pin(&manifest.from, manifest.platform.as_deref(), old.map(|old| &old.base))?,
        };
        let (images, platforms) = Default::default();
        let mut lock = Lock { version: lock::VERSION, manifest: manifest.digest(), base, images, platforms };
        for CopiedPath { image, platform, .. } in &manifest.copies {
            let platform = platform.as_deref().or(manifest.platform.as_deref());
            let earlier = old.and_then(|old| old.images.get(image));
            lock.images.insert(image.clone(), self.pin(image, platform, earlier)?);
        }

        let seeded = |lock: &Lock| Class { lock: Some(lock.clone()), ..class.clone() };

        // Other platforms were resolved on their own machines, and hold while their inputs do.
        let is_current = |old: &&Lock| (&old.manifest, &old.base) == (&lock.manifest, &lock.base);
        let mut closures = old.filter(is_current).map(|old| old.platforms.clone()).unwrap_or_default();
        for options in &platforms::runnable(context, &seeded(&lock), options)? {
            let platform = BaseImage::of(context, &seeded(&lock), options)?.image.config.platform;
            let key = closure::platform_key(&platform);
            let earlier = old.and_then(|old| old.platforms.get(&key)).cloned().unwrap_or_default();
            lock.platforms = [(key.clone(), self.preferred(class, earlier))].into();
            let kept =
                closure::kept_by(Job { context, project, class: &seeded(&lock), options }, Mode::Resolve)?;
            closures.insert(key, closure::read_closure(class, &kept.path, &platform.architecture)?);
        }
        Ok(Lock { platforms: closures, ..lock })
    }

    /// What a resolving build is to keep of the `earlier` closure, and what it is to raise.
    fn preferred(&self, class: &Class, earlier: Closure) -> Closure {
        let mut upgrades: BTreeMap<_, _> = earlier
            .apt
            .iter()
            .map(|(name, deb)| (apt_name(name).to_owned(), Some(deb.version.clone())))
            .collect();
        upgrades.iter_mut().filter(|(name, _)| self.frees(name)).for_each(|(_, version)| *version = None);
        upgrades.extend(
            self.update
                .into_iter()
                .flatten()
                .filter(|name| made_of(name, "+-."))
                .map(|name| (name.clone(), None)),
        );
        upgrades.retain(|name, _| !is_pinned_by_manifest(class, name));
        let mut held = Closure {
            upgrades,
            ..earlier.clone().without(|name| self.frees(name) || is_pinned_by_manifest(class, name))
        };
        // A library that `pip` pins is still only a dependency in a tool's environment.
        held.pipx = earlier.clone().without(|name| self.frees(name)).pipx;
        held.pipx.iter_mut().for_each(|(tool, wheels)| drop(wheels.remove(tool)));
        // Each environment moves by itself: one that has another version keeps it.
        let of_tools = held.pipx.iter_mut().map(|(tool, wheels)| (wheels, &earlier.pipx[tool]));
        for (wheels, before) in of_tools.chain([(&mut held.pip, &earlier.pip)]) {
            for (name, old) in
                before.iter().filter(|(name, _)| self.wheels.iter().any(|[named, ..]| named == *name))
            {
                let is_meant = |[named, from, _]: &&[String; 3]| {
                    named == name && Ecosystem::PyPI.compare(from, &old.version).is_some_and(Ordering::is_eq)
                };
                let version = self.wheels.iter().find(is_meant).map_or(&old.version, |[.., to]| to).clone();
                wheels.insert(name.clone(), Wheel { version, file: String::new(), sha256: String::new() });
            }
        }
        held
    }

    fn pin(
        &self,
        reference: &str,
        platform: Option<&str>,
        earlier: Option<&PinnedImage>,
    ) -> Result<PinnedImage> {
        let image = match earlier.filter(|earlier| earlier.reference == reference && !earlier.is_local) {
            Some(earlier) if !self.frees(reference) => return Ok(earlier.clone()),
            Some(_) => self.context.engine.pull(reference, platform)?,
            None => self.context.engine.obtain(reference, platform)?,
        };
        self.confirmed_pin(reference, &image)
    }

    /// An engine on containerd gives every image its id as a digest, so only the registry can say that it has one.
    fn confirmed_pin(&self, reference: &str, image: &EngineImage) -> Result<PinnedImage> {
        let (pin, known) = (closure::pin(reference, image), image.digests_in(reference));
        let named = parse_reference(reference)?;
        if known.len() > 1 && named.digest.is_none() {
            // The index's digest holds on every platform, and is the one that Docker locks.
            for digest in known {
                let manifest =
                    self.context.source(&named.with_digest(&digest)).find_manifest(digest.as_str())?;
                if manifest.is_some_and(|manifest| !manifest.parsed.children().is_empty()) {
                    return Ok(PinnedImage { digest, ..pin });
                }
            }
        }
        if pin.is_local || pin.digest != image.id {
            return Ok(pin);
        }
        let answer = self.context.source(&named).find_manifest(pin.digest.as_str());
        let answer = answer.map_err(|failure| {
            failure.advising(Code::Registry, "so it is locked as an image of this engine's only")
        });
        Ok(PinnedImage { is_local: self.context.or_note(answer).flatten().is_none(), ..pin })
    }

    fn frees(&self, name: &str) -> bool {
        self.update.is_some_and(|names| {
            names.is_empty()
                || names.iter().any(|named| normalize_pip_name(named) == normalize_pip_name(name))
        })
    }

    fn refuse_unknown_names(&self, classes: &[Class]) -> Result<()> {
        let locks = classes.iter().filter_map(|class| class.lock.as_ref());
        let held: HashSet<String> =
            locks.flat_map(|lock| lock.moves_since(None)).map(|one| normalize_pip_name(&one.name)).collect();
        let mut unknown = Vec::from_iter(
            self.update.into_iter().flatten().filter(|name| !held.contains(&normalize_pip_name(name))),
        );
        for class in classes {
            if !unknown.is_empty() {
                let base = BaseImage::of(self.context, class, self.options)?;
                let packages = Image::from_engine(&self.context.engine, &base.name, base.image)
                    .inspect(&self.context.home)?
                    .inventory
                    .packages;
                unknown.retain(|name| {
                    !packages.iter().any(|package| package.kind == PackageKind::Apt && package.name == **name)
                });
            }
        }
        Exit::Invalid.unless_empty(Vec::from_iter(unknown.iter().map(|name| {
            problem!(Usage, "no lock holds a package or an image `{name}`, and no base has it")
                .hint("write it as the lock does; a class goes before `--update`")
        })))
    }

    /// apt takes another version in silence when the mirror has dropped the one that it was asked to prefer.
    fn refuse_surprises(&self, class: &Class, moves: &[Move]) -> Result<()> {
        let is_surprise = |moved: &&Move| {
            moved.kind == "apt" && !self.frees(&moved.name) && !is_pinned_by_manifest(class, &moved.name)
        };
        let surprises = moves.iter().filter(is_surprise).filter_map(|moved| {
            let (from, to) = moved.from.as_ref().zip(moved.to.as_ref())?;
            let message = format!("{} would move from {from} to {to}, which nothing asked for", moved.name);
            let hint =
                format!("the mirror has dropped it: name a `snapshot`, or add `--update {}`", moved.name);
            Some(Diagnostic::new(Code::StaleLock, message).hint(hint))
        });
        Exit::Refused.unless_empty(surprises.collect())
    }
}

fn is_pinned_by_manifest(class: &Class, name: &str) -> bool {
    let by_apt = class.manifest.apt.iter().any(|entry| entry.contains('=') && apt_name(entry) == name);
    by_apt
        || class.manifest.conda.iter().any(|spec| conda::name(spec) == name)
        || class.manifest.pip.iter().chain(&class.manifest.pipx).any(|spec| pip_name(spec) == name)
}

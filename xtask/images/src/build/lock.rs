//! Making a lock: a real build with the old lock as a preference, and a list of what that installed.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};

use sandcast_core::manifest::kinds::conda;
use sandcast_core::manifest::lock::{Move, Wheel};
use sandcast_core::manifest::locked::Mode;
use sandcast_core::manifest::requirement::{apt_name, normalize_pip_name, pip_name};
use sandcast_core::manifest::validate::made_of;
use sandcast_core::manifest::{Class, Closure, CopiedPath, Lock, PinnedImage, lock};
use sandcast_core::project::{Project, check, locking};
use sandcast_core::support::{Code, Diagnostic, Exit, Result, problem};
use serde::Serialize;

use super::base::BaseImage;
use super::{BuildOptions, Job, closure, platforms};
use crate::engine::EngineImage;
use crate::image::{Context, Image, parse_reference};
use crate::inventory::PackageKind;
use crate::inventory::audit::Ecosystem;

/// What locking one class has changed.
#[derive(Serialize)]
pub struct Locked {
    pub class: String,
    pub lock: String,
    pub moved: Vec<Move>,
}

/// Writes the locks of classes.
pub struct Locker<'a> {
    pub context: &'a Context,
    /// What may move to the newest. An empty list means everything.
    pub update: Option<&'a [String]>,
    pub options: &'a BuildOptions,
    /// Python packages that go from one version to exactly another, and not to the newest.
    pub wheels: &'a [[String; 3]],
}

impl Locker<'_> {
    /// Locks the named classes or all of them, and then those that stand on them.
    pub fn lock(&self, names: &[String]) -> Result<Vec<Locked>> {
        let project = self.context.project()?;
        let classes = if self.update.is_some() {
            closure::locked_classes(self.context, &project, names)?
        } else {
            project.classes(names)?
        };
        self.refuse_unknown_names(&classes)?;
        // A lock holds its class's parent, so it moves when that does.
        let mut all = if classes.is_empty() {
            Vec::new()
        } else {
            project.with_descendants(&Vec::from_iter(classes.iter().map(|class| class.name.clone())))?
        };
        let is_named = |class: &Class| classes.iter().any(|named| named.name == class.name);
        all.retain(|class| is_named(class) || class.lock.is_some());
        let lock_one = |class: Class| {
            // Again, since its parent's lock may have moved.
            let class = project.class(&class.name)?;
            if !is_named(&class) {
                return Locker { update: None, ..*self }.write(&project, class);
            }
            self.write(&project, class)
        };
        all.into_iter().map(lock_one).collect()
    }

    fn write(&self, project: &Project, class: Class) -> Result<Locked> {
        let (lock, moved) = self.relock(project, &class)?;
        self.explain_unmoved(&class, &moved);
        self.context.note_all(locking::steps_note(&class));
        let path = Lock::path(&class.name);
        let text = lock.text();
        let class = Class { lock: Some(lock), ..class };
        project.root.write(
            &check::generated_with_descendants(project, &class)?,
            &[(path.clone(), text)],
            false,
        )?;
        Ok(Locked { class: class.name, lock: path, moved })
    }

    /// Writes nothing.
    pub fn relock(&self, project: &Project, class: &Class) -> Result<(Lock, Vec<Move>)> {
        let lock = self.resolve(project, class)?;
        let mut moved = lock.moves_since(class.lock.as_ref());
        // A parent's own moves are listed under its own name.
        moved.retain(|one| class.parent.is_none() || one.name != lock.base.reference);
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
            let (why, hint) = if is_pinned {
                ("the manifest pins it", "raise it there: `sandcast add` finds the newest")
            } else {
                (
                    "its source has nothing newer that the other packages allow",
                    "check the mirror, or any `snapshot`",
                )
            };
            self.context
                .note(problem!(StaleLock, "`{name}` did not move in `{}`: {why}", class.name).hint(hint));
        }
    }

    fn resolve(&self, project: &Project, class: &Class) -> Result<Lock> {
        let (Self { context, options, .. }, old, manifest) = (self, class.lock.as_ref(), &class.manifest);
        let base = match (&class.parent, &options.base) {
            (Some(parent), _) => pin_parent(class, parent)?,
            (None, Some(given)) => {
                self.confirmed_pin(given, &BaseImage::of(context, class, options)?.image)?
            }
            (None, None) => self.pin(class.base(), manifest.platform.as_deref(), old.map(|old| &old.base))?,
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
            let inherited = inherited(class, &key);
            lock.platforms = [(
                key.clone(),
                self.preferred(class, earlier).on_top_of(&inherited, |name| self.asks_for(class, name)),
            )]
            .into();
            let kept =
                closure::kept_by(Job { context, project, class: &seeded(&lock), options }, Mode::Resolve)?;
            let mut closure = closure::read_closure(class, &kept.path, &platform.architecture)?;
            // pip downloads all that a package needs, whatever is installed.
            closure.pip.retain(|name, wheel| inherited.pip.get(name) != Some(wheel));
            closures.insert(key, closure);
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
                let is_wanted = |[named, from, _]: &&[String; 3]| {
                    named == name && Ecosystem::PyPI.compare(from, &old.version).is_some_and(Ordering::is_eq)
                };
                let version = self.wheels.iter().find(is_wanted).map_or(&old.version, |[.., to]| to).clone();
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

    /// Pins an image by the digest that its registry confirms. An engine on containerd gives every image its id as a
    /// digest, so only the registry can say that it has one.
    fn confirmed_pin(&self, reference: &str, image: &EngineImage) -> Result<PinnedImage> {
        let pin = closure::pin(reference, image);
        let known = image.digests_in(reference);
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

    /// Whether the class's own manifest, or `--update` by name, wants a version of this package.
    fn asks_for(&self, class: &Class, name: &str) -> bool {
        is_pinned_by_manifest(class, name)
            || (self.update.is_some_and(|names| !names.is_empty()) && self.frees(name))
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

    /// Refuses each move of an apt package that nobody asked for. apt takes another version in silence when the mirror
    /// has dropped the one that it was asked to prefer.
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

/// A child's lock names its parent's lock as its base.
fn pin_parent(class: &Class, parent: &Class) -> Result<PinnedImage> {
    locking::current(parent)?;
    let digest = parent.lock_digest().ok_or_else(|| {
        let problem = problem!(StaleLock, "`{}` stands on `{}`, which has no lock", class.name, parent.name);
        problem
            .at(class.locate("from"))
            .hint(format!("run `sandcast lock {} {}`", parent.name, class.name))
            .refused()
    })?;
    Ok(PinnedImage { reference: format!("class {}", parent.name), digest, is_local: true })
}

/// The apt and Python packages that the locks of the class's ancestors hold.
fn inherited(class: &Class, platform: &str) -> Closure {
    let closures =
        class.lineage().skip(1).filter_map(|ancestor| ancestor.lock.as_ref()?.platforms.get(platform));
    closures.fold(Closure::default(), |nearer, further| nearer.on_top_of(further, |_| false))
}

fn is_pinned_by_manifest(class: &Class, name: &str) -> bool {
    let by_apt = class.manifest.apt.iter().any(|entry| entry.contains('=') && apt_name(entry) == name);
    by_apt
        || class.manifest.conda.iter().any(|spec| conda::name(spec) == name)
        || class.manifest.pip.iter().chain(&class.manifest.pipx).any(|spec| pip_name(spec) == name)
}

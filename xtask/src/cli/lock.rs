use std::collections::{BTreeMap, HashSet};

use serde_json::json;

use super::outcome::Outcome;
use crate::build::{self, BuildOptions, closure};
use crate::engine::{Engine, EngineImage};
use crate::image::registry::Repository;
use crate::manifest::Class;
use crate::manifest::lock::{self, Lock, Move, PinnedImage};
use crate::manifest::locked::Mode;
use crate::manifest::requirement::{Requirement, apt_name, normalize_pip_name};
use crate::oci::Reference;
use crate::project::context::Context;
use crate::project::{Project, check};
use crate::support::diagnostic::{Code, Diagnostic, Exit, Failure, Result, Verdict};
use crate::support::table::Table;

/// Pin the base and every apt, pip and npm package, with checksums
#[derive(clap::Args)]
#[command(name = "lock", after_help = "Example: sandcast lock workstation --update openssl")]
pub struct LockCommand {
    /// By default, every class or, with --update, every class that has a lock
    #[arg(value_name = "CLASS")]
    classes: Vec<String>,
    /// Move these packages or images to the newest, or with no name, everything
    #[arg(long, value_name = "NAME", num_args = 0..)]
    update: Option<Vec<String>>,
    #[command(flatten)]
    build: BuildOptions,
}

impl LockCommand {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let project = context.project()?;
        let mut classes = project.classes(&self.classes)?;
        classes.retain(|class| class.lock.is_some() || self.update.is_none() || !self.classes.is_empty());
        let (mut text, mut locks, mut verdict) = (String::new(), Vec::new(), Verdict::default());
        self.refuse_unknown_names(&classes)?;
        verdict.notes.extend(classes.is_empty().then(closure::none_is_locked));
        for class in classes {
            let lock = self.resolve(context, &project, &class)?;
            let moves = lock.moves_since(class.lock.as_ref());
            self.refuse_surprises(&class, &moves)?;
            verdict.notes.extend(closure::steps_note(&class));
            let (path, lock_text) = (Lock::path(&class.name), lock.text());
            let class = Class { lock: Some(lock), ..class };
            project.root.write(&check::generated(&class)?, &[(path.clone(), lock_text)], false)?;
            let version = |version: &Option<String>| version.clone().unwrap_or("-".into());
            let rows = moves.iter().map(|moved| {
                [moved.kind.into(), moved.name.clone(), version(&moved.from), version(&moved.to)]
            });
            text += &format!(
                "{}wrote {path}: {} moved\n",
                Table::new(&["kind", "name", "from", "to"], rows),
                moves.len()
            );
            locks.push(json!({ "class": class.name, "lock": path, "moved": moves }));
        }
        Ok(Outcome::new(&json!({ "locks": locks }), text).with(verdict))
    }

    fn refuse_unknown_names(&self, classes: &[Class]) -> Result<()> {
        let locks = classes.iter().filter_map(|class| class.lock.as_ref());
        let held: HashSet<String> =
            locks.flat_map(|lock| lock.moves_since(None)).map(|one| normalize_pip_name(&one.name)).collect();
        let unknown = self.update.iter().flatten().filter(|name| !held.contains(&normalize_pip_name(name)));
        Exit::Invalid.unless_empty(Vec::from_iter(unknown.map(|name| {
            Diagnostic::new(Code::Usage, format!("no lock holds a package or an image `{name}`"))
                .hint("write it as the lock does; a class goes before `--update`")
        })))
    }

    fn frees(&self, name: &str) -> bool {
        self.update.as_ref().is_some_and(|names| {
            names.is_empty()
                || names.iter().any(|named| normalize_pip_name(named) == normalize_pip_name(name))
        })
    }

    /// Builds the class for real, with the old lock as a preference, and reads what that installed.
    fn resolve(&self, context: &Context, project: &Project, class: &Class) -> Result<Lock> {
        let (engine, old, manifest) = (Engine::new(), class.lock.as_ref(), &class.manifest);
        let pin = |reference: &str, platform: Option<&str>, earlier: Option<&PinnedImage>| {
            let earlier = earlier.filter(|earlier| earlier.reference == reference);
            let image = match earlier.filter(|earlier| !earlier.is_local) {
                Some(earlier) if !self.frees(reference) => return Ok(earlier.clone()),
                Some(_) => engine.pull(reference, platform)?,
                None => engine.obtain(reference, platform)?,
            };
            Ok::<_, Failure>(confirmed_pin(reference, &image))
        };
        let base = match &self.build.base {
            Some(given) => confirmed_pin(given, &build::base_image(context, &engine, class, &self.build)?.1),
            None => pin(&manifest.from, manifest.platform.as_deref(), old.map(|old| &old.base))?,
        };
        let images = manifest.copies.iter().map(|copy| {
            let platform = copy.platform.as_deref().or(manifest.platform.as_deref());
            Ok((
                copy.image.clone(),
                pin(&copy.image, platform, old.and_then(|old| old.images.get(&copy.image)))?,
            ))
        });
        let mut lock = Lock {
            version: lock::VERSION,
            manifest: manifest.digest(),
            base,
            images: images.collect::<Result<_>>()?,
            platforms: BTreeMap::new(),
        };

        let seeded = |lock: &Lock| Class { lock: Some(lock.clone()), ..class.clone() };
        let platform = closure::platform_key(
            &build::base_image(context, &engine, &seeded(&lock), &self.build)?.1.config.platform,
        );
        let earlier = old.and_then(|old| old.platforms.get(&platform)).cloned().unwrap_or_default();
        lock.platforms.insert(
            platform.clone(),
            earlier.without(|name| self.frees(name) || is_pinned_by_manifest(class, name)),
        );
        let built = build::build_in(
            context,
            project,
            &seeded(&lock),
            &BuildOptions { fresh: true, ..self.build.clone() },
            Mode::Resolve,
        )?;

        let closure = closure::read_closure(
            class,
            &closure::kept_by(&built.image)?.path,
            &built.image.config.platform.architecture,
        )?;

        // Other platforms were resolved on their own machines, and hold while their inputs do.
        lock.platforms = old
            .filter(|old| (&old.manifest, &old.base) == (&lock.manifest, &lock.base))
            .map(|old| old.platforms.clone())
            .unwrap_or_default();
        lock.platforms.insert(platform, closure);
        Ok(lock)
    }

    /// apt takes another version in silence when the mirror has dropped the one that it was asked to prefer.
    fn refuse_surprises(&self, class: &Class, moves: &[Move]) -> Result<()> {
        let is_surprise = |moved: &&Move| {
            moved.kind == "apt" && !self.frees(&moved.name) && !is_pinned_by_manifest(class, &moved.name)
        };
        let surprises = moves.iter().filter(is_surprise).filter_map(|moved| {
            let message = format!(
                "{} would move from {} to {}, which nothing asked for",
                moved.name,
                moved.from.as_ref()?,
                moved.to.as_ref()?
            );
            Some(Diagnostic::new(Code::StaleLock, message).hint(format!(
                "the mirror has dropped it: name a `snapshot`, or add `--update {}`",
                moved.name
            )))
        });
        Exit::Refused.unless_empty(surprises.collect())
    }
}

/// An engine on containerd gives every image its id as a digest, so only the registry can say that it has one.
fn confirmed_pin(reference: &str, image: &EngineImage) -> PinnedImage {
    let pin = closure::pin(reference, image);
    let is_in_registry = || {
        Reference::parse(reference)
            .is_some_and(|name| Repository::new(&name).manifest(pin.digest.as_str()).is_ok())
    };
    PinnedImage { is_local: pin.is_local || (pin.digest == image.id && !is_in_registry()), ..pin }
}

fn is_pinned_by_manifest(class: &Class, name: &str) -> bool {
    let by_apt = class.manifest.apt.iter().any(|entry| entry.contains('=') && apt_name(entry) == name);
    by_apt
        || class
            .manifest
            .pip
            .iter()
            .any(|spec| Requirement::pip(spec).name().map(normalize_pip_name).as_deref() == Some(name))
}

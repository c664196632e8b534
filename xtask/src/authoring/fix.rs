//! `audit --fix`: the smallest change to a class that clears what has a fix.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandcast_core::manifest::lock::Move;
use sandcast_core::manifest::requirement::{apt_name, apt_package, normalize_pip_name, pip_name};
use sandcast_core::manifest::{Class, Edit, Kind, Lock, Npm, Requirement, edit};
use sandcast_core::project::check;
use sandcast_core::support::{Code, Diagnostic, Result, Source, json, problem};
use sandcast_images::build::Job;
use sandcast_images::build::lock::Locker;
use sandcast_images::inventory::audit::{Audit, Ecosystem, Vulnerability};
use sandcast_images::inventory::{Origin, PackageKind};

/// One package, and the lowest version that has all its fixes.
#[derive(Clone)]
struct Wanted {
    kind: PackageKind,
    name: String,
    from: String,
    to: String,
    origin: Origin,
}

/// A class with some of what is wanted, in memory.
struct Draft {
    class: Class,
    /// Each pin's path in the manifest, and its new text. One with no path is a new entry of `pip`.
    pins: Vec<(Option<String>, String)>,
    moved: Vec<Move>,
}

/// Writes the manifest, the lock and the Dockerfile, and gives what moved.
pub fn fix(job: Job, audit: &Audit) -> Result<Vec<Move>> {
    let wanted = wanted(audit);
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    // If they do not go together, each that goes with those before it is kept.
    let draft = Draft::of(job, &wanted).or_else(|failure| {
        let mut kept = Vec::new();
        let mut draft = Draft::of(job, &[]);
        for one in &wanted {
            match if wanted.len() == 1 {
                Err(failure.clone())
            } else {
                Draft::of(job, &[&kept[..], std::slice::from_ref(one)].concat())
            } {
                Ok(better) => {
                    kept.push(one.clone());
                    draft = Ok(better);
                }
                Err(failure) if failure.is(Code::Engine) => return Err(failure),
                Err(failure) => job.context.note(
                    problem!(NotFixed, "{} cannot move to {}", one.name, one.to)
                        .because(failure)
                        .hint("raise what holds it back"),
                ),
            }
        }
        draft
    })?;
    draft.write(job).map(|()| draft.moved)
}

/// Why one is still there after [`fix`].
pub fn unfixed(class: &Class, one: &Vulnerability) -> Diagnostic {
    let hint = match one.kind {
        _ if one.malware => "remove the entry that brings it".into(),
        PackageKind::Npm if one.origin == Origin::Base => {
            "move the base, or install a newer release of what bundles it".into()
        }
        _ if class.lock.is_none() => format!("only a lock can move it: `sandcast lock {}`", class.name),
        PackageKind::Apt => "the mirror, or the manifest's `snapshot`, does not have the fix yet".into(),
        _ => "raise the entry that needs it, or the step that installs it".into(),
    };
    problem!(NotFixed, "not fixed: {}", one.headline()).at(one.location()).hint(hint)
}

fn wanted(audit: &Audit) -> Vec<Wanted> {
    let mut by_package = BTreeMap::<_, Wanted>::new();
    for one in audit.vulnerabilities.iter().filter(|one| one.accepted.is_none()) {
        let Some(to) = one.fixed.clone() else { continue };
        let (name, order) = match one.kind {
            PackageKind::Pip => (normalize_pip_name(&one.package), Ecosystem::PyPI),
            PackageKind::Npm => (one.package.clone(), Ecosystem::Npm),
            _ => (one.package.clone(), Ecosystem::Debian),
        };
        let new =
            Wanted { kind: one.kind, name: name.clone(), from: one.version.clone(), to, origin: one.origin };
        let known = by_package.entry((one.kind, name, &one.version)).or_insert(new.clone());
        if order.compare(&new.to, &known.to).is_some_and(|order| order.is_gt()) {
            *known = new;
        }
    }
    by_package.into_values().collect()
}

impl Draft {
    fn of(job: Job, wanted: &[Wanted]) -> Result<Self> {
        let mut draft = Self { class: job.class.clone(), pins: Vec::new(), moved: Vec::new() };
        wanted.iter().for_each(|one| draft.raise_pin(one));
        if job.class.lock.is_some() && !wanted.is_empty() {
            let names = Vec::from_iter(wanted.iter().map(|one| one.name.clone()));
            let wheels = Vec::from_iter(
                wanted
                    .iter()
                    .filter(|one| one.kind == PackageKind::Pip)
                    .map(|one| [&one.name, &one.from, &one.to].map(String::clone)),
            );
            let locker =
                Locker { context: job.context, update: Some(&names), options: job.options, wheels: &wheels };
            let (lock, moved) = locker.relock(job.project, &draft.class)?;
            (draft.class.lock, draft.moved) = (Some(lock), moved);
        }
        Ok(draft)
    }

    fn raise_pin(&mut self, Wanted { kind, name, from, to, origin }: &Wanted) {
        let manifest = &mut self.class.manifest;
        let (kind, pin) = match kind {
            PackageKind::Apt => {
                let pin = manifest
                    .apt
                    .iter_mut()
                    .enumerate()
                    .find(|(_, entry)| entry.contains('=') && apt_name(entry) == name);
                (
                    "apt",
                    pin.map(|(index, entry)| {
                        (format!("apt/{index}"), format!("{}={to}", apt_package(entry)), entry)
                    }),
                )
            }
            PackageKind::Npm => {
                let pin = manifest
                    .npm
                    .iter_mut()
                    .enumerate()
                    .find(|(_, entry)| entry.spec() == format!("{name}@{from}"));
                (
                    "npm",
                    pin.map(|(index, entry)| match entry {
                        Npm::Plain(spec) => (format!("npm/{index}"), format!("{name}@{to}"), spec),
                        Npm::Table { package, .. } => {
                            (format!("npm/{index}/package"), format!("{name}@{to}"), package)
                        }
                    }),
                )
            }
            _ => {
                let mut entries =
                    Kind::Pip.numbered(&mut manifest.pip).chain(Kind::Pipx.numbered(&mut manifest.pipx));
                let pin = entries.find(|(_, spec)| pip_name(spec) == *name && matches!(Requirement::pip(spec), Requirement::Exact { version, .. } if Ecosystem::PyPI.compare(version, to).is_some_and(|order| order.is_lt())));
                let raised = |spec: &str| {
                    format!(
                        "{}=={to}{}",
                        spec[..spec.find(['=', '<', '>', '~', '!', '(']).unwrap_or(0)].trim(),
                        spec.find(';').map_or("", |at| &spec[at..])
                    )
                };
                ("pip", pin.map(|(entry, spec)| (entry.to_string(), raised(spec), spec)))
            }
        };
        match pin {
            Some((path, text, place)) => {
                place.clone_from(&text);
                self.pins.push((Some(path), text));
            }
            // No lock holds what Python has from the base, so it takes an entry.
            None if kind == "pip" && *origin == Origin::Base => {
                manifest.pip.push(format!("{name}=={to}"));
                self.pins.push((None, format!("{name}=={to}")));
            }
            None => return,
        }
        self.moved.push(Move { kind, name: name.clone(), from: Some(from.clone()), to: Some(to.clone()) });
    }

    /// Writes the new pins. Each pin is changed in the file where it stands, which may be a group's.
    fn write(&self, Job { context, project, class, .. }: Job) -> Result<()> {
        let node = |path: &str| class.tree.at(path);
        let mut places = Vec::from_iter(
            self.pins.iter().filter_map(|(path, text)| Some((&node(path.as_ref()?)?.span, text))),
        );
        places.sort_by_key(|(span, _)| std::cmp::Reverse(span.range.start));
        let mut sources = BTreeMap::<&str, Arc<Source>>::new();
        for (span, new) in places {
            let source = sources.entry(&span.source.name).or_insert(span.source.clone());
            let mut text = source.text.clone();
            text.replace_range(span.range.clone(), &json::compact(new));
            *source = source.with_text(&text);
        }
        for (_, new) in self.pins.iter().filter(|(path, _)| path.is_none()) {
            let source = sources.entry(class.file()).or_insert(class.tree.span.source.clone());
            *source = edit::edit(source, "pip", &Edit::Append(new.as_str().into()))?;
        }
        let groups = sources.keys().filter(|name| **name != class.file());
        context.note_all(groups.map(|name| {
            problem!(StaleLock, "{name} has changed")
                .hint("run `render` and `lock` for the other classes that include it")
        }));
        let lock = self
            .class
            .lock
            .iter()
            .filter(|lock| Some(*lock) != class.lock.as_ref())
            .map(|lock| (Lock::path(&class.name), lock.text()));
        let files = Vec::from_iter(
            sources.iter().map(|(name, source)| (name.to_string(), source.as_saved())).chain(lock),
        );
        project.root.write(&check::generated_with_descendants(project, &self.class)?, &files, false).map(drop)
    }
}

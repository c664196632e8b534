//! What a class renders to, and all that can be held against it with no engine and no network.

use super::{Project, Receipt, line_ends, locking, pair};
use crate::dockerfile::pins;
use crate::dockerfile::render::{self, family, lock_files};
use crate::host::Synced;
use crate::manifest::locked::Mode;
use crate::manifest::{Class, Manifest, Part, borrowed, sandbox_sdk, secrets};
use crate::support::{Diagnostic, Generated, Node, Result, Source, Verdict, problem};

/// Runs every check that needs no engine and no network. Given every class, it also looks for what a class that is
/// gone left behind.
pub fn check(project: &Project, classes: &[Class]) -> Result<Verdict> {
    let mut verdict = Verdict::default();
    for class in classes {
        verdict.extend(check_class(project, class)?);
    }
    verdict.notes.extend(
        classes.iter().find(|class| sandbox_sdk::is_old_base(class.manifest.from.image())).map(|class| {
            let note = problem!(EndOfFixes, "Cloudflare's Sandbox SDK 0.x has no fixes after 2026-12-31")
                .at(class.locate("from"));
            note.hint("to migrate to 1.0, see docs/cloudflare.md#moving-from-012")
        }),
    );
    if classes.len() >= project.class_names().count() {
        verdict.findings.extend(project.orphans()?);
    }
    Ok(verdict)
}

/// Runs those checks for one class.
pub fn check_class(project: &Project, class: &Class) -> Result<Verdict> {
    let findings =
        generated(class).map_or_else(|stale| Ok(stale.findings), |wanted| project.root.drift(&wanted))?;
    let mut verdict = Verdict {
        findings,
        notes: Vec::from_iter(class.lock.as_ref().and_then(|_| locking::steps_note(class))),
    };
    verdict.extend(pins_of(class)?);
    verdict.extend(line_ends::check(class, &project.root.0, &project.context(&class.name))?);
    verdict.notes.extend(pins::literal::notes(class));
    verdict.notes.extend(locking::lacking_platforms(class));
    verdict.notes.extend(locking::vendor_note(&project.root, class)?);
    for (path, receipt) in Receipt::all(&project.root, class)? {
        verdict.notes.extend(receipt.and_then(|receipt| receipt.staleness(class, &path)));
    }
    verdict.findings.extend(pair::of_class(project, class)?);
    Ok(verdict)
}

/// Brings the Dockerfiles of these classes, and of those that stand on them, up to date or, with `only_check`, says how they differ.
/// It also gives a note for each Dockerfile whose manifest is gone.
pub fn render_all(
    project: &Project,
    names: &[String],
    only_check: bool,
    force: bool,
) -> Result<(Synced, Vec<Diagnostic>)> {
    let wanted = project.with_descendants(names)?.iter().map(generated).collect::<Result<Vec<_>>>()?.concat();
    let mut orphans = if names.is_empty() { project.orphans()? } else { Vec::new() };
    let mut synced = project.root.sync(&wanted, only_check, force)?;
    if let Synced::Checked(findings) = &mut synced {
        findings.append(&mut orphans);
    }
    Ok((synced, orphans))
}

/// The files that a class renders to, its Dockerfile first.
pub fn generated(class: &Class) -> Result<Vec<Generated>> {
    let of_lock = locking::current(class)?
        .map(|lock| lock_files::generated(&class.name, &class.manifest, lock, Mode::Install));
    let text = family::committed(class).text();
    let path = format!("deploy/{}/Dockerfile", class.name);
    let dockerfile = Generated { path, text, remake: format!("render {}", class.name) };
    let of_others = family::ancestors_lock_files(class).into_iter().chain(borrowed::list(class));
    Ok(std::iter::once(dockerfile).chain(of_lock.into_iter().flatten()).chain(of_others).collect())
}

/// The same for a class that is about to change, with the files of those that stand on it. Of those, one that must be
/// locked again first is left as it is.
pub fn generated_with_descendants(project: &Project, class: &Class) -> Result<Vec<Generated>> {
    let mut files = generated(class)?;
    for child in project.children_of(class)? {
        if locking::current(&child).is_ok() {
            files.extend(generated_with_descendants(project, &child)?);
        }
    }
    Ok(files)
}

/// What floats in a class's render, and any password in it, reported at the manifest's line, where it can be mended.
pub fn pins_of(class: &Class) -> Result<Verdict> {
    let rendered = render::dockerfile(
        class,
        if class.manifest.from.image().is_empty() { "scratch" } else { class.manifest.from.image() },
    );
    let mut verdict = pins::pins(&Source::new(class.file(), &rendered.text()), false)?;
    for diagnostic in verdict.findings.iter_mut().chain(&mut verdict.notes) {
        let entry =
            diagnostic.location.as_ref().and_then(|at| rendered.instruction_at(at.line)?.parts.first());
        diagnostic.location = Some(class.locate(entry.unwrap_or(&Part::Key(""))));
    }
    for finding in &mut verdict.findings {
        let hint = finding.hint.take().unwrap_or_default();
        finding.hint = Some(format!(
            "{hint}; or give the entry `\"allow\": {{ \"{}\": \"the reason\" }}`",
            finding.code
        ));
    }
    verdict.extend(secrets::in_manifest(class));
    Ok(verdict)
}

/// The same for only the steps of a manifest, which need not be valid as a whole.
pub fn pins_of_steps(name: &str, tree: &Node, manifest: &Manifest) -> Result<Vec<Diagnostic>> {
    let manifest =
        Manifest { env: manifest.env.clone(), steps: manifest.steps.clone(), ..Manifest::default() };
    let name = name.to_owned();
    let tree = tree.clone();
    Ok(pins_of(&Class {
        name,
        manifest,
        tree,
        folders: Default::default(),
        lock: None,
        hot: Vec::new(),
        parent: None,
    })?
    .findings)
}

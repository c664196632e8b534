//! A class built from the checkout: what must hold first, and what is attached to it.

use super::delta;
use crate::build::{self, BuildOptions, bootstrap};
use crate::cold_start;
use crate::host::git;
use crate::host::home::Home;
use crate::image::artifact::Parcel;
use crate::image::pack::artifact;
use crate::inventory::sbom;
use crate::project::budget::Gate;
use crate::project::check;
use crate::project::context::Context;
use crate::project::site::Site;
use crate::release::attest::{self, Builder};
use crate::release::plan::Step;
use crate::support::diagnostic::{Code, Diagnostic, Exit, Result, Verdict};
use crate::support::json;
use crate::support::units::count;

/// Every reason at once for which these classes may not be released.
pub fn vet(site: &Site, classes: &[String]) -> Result<()> {
    let project = site.checkout()?;
    let (classes, tag) = (project.classes(classes)?, format!("v{}", site.installation.version));
    let mut findings = check::check(project, &classes)?.findings;
    for class in &classes {
        findings.extend(
            Gate::new(&project.settings, class)
                .release(cold_start::read_receipt(project, &class.name)?.as_ref()),
        );
    }
    let mut refuse = |message: String, hint: String| {
        findings.push(Diagnostic::new(Code::NotReleasable, message).hint(hint))
    };
    match (git::commit(&project.root.0, "HEAD"), site.release_commit()) {
        (None, _) => refuse(
            "the project is not in a git repository with a commit".into(),
            format!("commit it, and tag the commit {tag}"),
        ),
        (_, None) => {
            refuse(format!("there is no git tag {tag}"), format!("tag the release commit: `git tag {tag}`"))
        }
        (head, release) if head != release => refuse(
            format!("HEAD is not the release commit {tag}"),
            format!("`git checkout {tag}`; or, to release HEAD as this version, `git tag --force {tag}`"),
        ),
        _ => {}
    }
    let changes = git::changes(&project.root.0).unwrap_or_default();
    if let Some((_, path)) = changes.trim_start().lines().next().and_then(|change| change.split_once(' ')) {
        refuse(
            format!(
                "the tree is not clean in {}, such as {}",
                count(changes.lines().count(), "path"),
                path.trim()
            ),
            "commit or stash what `git status` shows".into(),
        );
    }
    for class in
        classes.iter().filter(|class| class.manifest.from.starts_with(&format!("{}:", bootstrap::REPOSITORY)))
    {
        refuse(
            format!("`{}` names a stand-in as its base", class.name),
            "name the real base in `from`".into(),
        );
    }
    Exit::Refused.unless_empty(findings)
}

/// For a version that is published already: whoever forgot to raise it would see only "present".
pub fn unreleased_changes(site: &Site) -> Option<Diagnostic> {
    let version = &site.installation.version;
    let note = Diagnostic::new(
        Code::NotReleasable,
        format!("{version} is published already, without what has changed since v{version}"),
    );
    let is_dirty = git::changes(&site.root.0).is_some_and(|changes| !changes.is_empty());
    (git::commit(&site.root.0, "HEAD")? != site.release_commit()? || is_dirty)
        .then(|| note.hint("to release that, raise `version`, commit and tag"))
}

pub fn build(
    context: &Context,
    site: &Site,
    step: &mut Step,
    options: &BuildOptions,
    as_delta: bool,
    verdict: &mut Verdict,
) -> Result<Parcel> {
    let project = site.checkout()?;
    let class = project.class(&step.class)?;
    let built = build::build_clean(context, project, &class, options)?;
    verdict.notes.extend(built.notes.clone());
    let delta = if as_delta { delta::pack(site, step, &built, verdict)? } else { None };
    let (mut parcel, parent) = match delta {
        Some((parcel, parent)) => (parcel, Some(parent)),
        None => (built.clean.full(built.packer()?)?, None),
    };
    step.parent = parent;

    let inspection = parcel.image(&step.target.to_string(), None)?.inspect(&Home::find()?)?;
    step.size_bytes = Some(inspection.inventory.size_bytes);
    Exit::Refused
        .unless_empty(Vec::from_iter(Gate::new(&project.settings, &class).size(&inspection.inventory)))?;
    verdict.notes.extend(inspection.inventory.findings());
    if let Some(recipe) = inspection.recipe.as_ref().filter(|_| site.installation.is_release) {
        let provenance = attest::provenance(
            &step.target,
            &parcel.manifest.digest,
            recipe,
            step.parent.as_ref(),
            &builder(),
        );
        for (media_type, document) in [
            ("application/vnd.cyclonedx+json", sbom::cyclonedx(&inspection)),
            ("application/vnd.in-toto+json", provenance),
        ] {
            parcel.attached.push((None, artifact(&parcel.manifest, media_type, &json::pretty(&document))?));
        }
    }
    Ok(parcel)
}

fn builder() -> Builder {
    let variable = |name: &str| std::env::var(format!("GITHUB_{name}")).ok();
    let on_github = |path: Option<String>| Some(format!("{}/{}", variable("SERVER_URL")?, path?));
    let repository = on_github(variable("REPOSITORY"));
    let invocation = repository
        .as_ref()
        .zip(variable("RUN_ID"))
        .map(|(repository, run)| format!("{repository}/actions/runs/{run}"));
    Builder { id: on_github(variable("WORKFLOW_REF")), invocation, repository }
}

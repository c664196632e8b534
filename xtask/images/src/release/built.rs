//! A class built from the checkout: what must hold first, and what is attached to it.

use sandcast_core::host::git;
use sandcast_core::manifest::{Class, LayerFormat, Recipe};
use sandcast_core::project::{Receipt, check};
use sandcast_core::support::{Code, Diagnostic, Exit, Result, count, json, problem};

use super::attest::{self, Builder};
use super::plan::Step;
use super::{delta, parts};
use crate::build::reuse::Releases;
use crate::build::{BuildOptions, Gate, Job, bootstrap};
use crate::deployment::Deployment;
use crate::image::{Artifact, Context, Packer, formats, pack};
use crate::inventory::sbom;

/// Fails with every reason at once for which these classes may not be released.
pub fn vet(deployment: &Deployment, classes: &[String]) -> Result<()> {
    let project = deployment.checkout()?;
    let classes = project.classes(classes)?;
    let tag = format!("v{}", deployment.installation.version);
    let mut findings = check::check(project, &classes)?.findings;
    for class in &classes {
        let mut released = class.clone();
        released.manifest.platforms = deployment
            .installation
            .platforms_of(&class.name, &class.manifest)?
            .iter()
            .map(ToString::to_string)
            .collect();
        for (path, receipt) in Receipt::all(&project.root, &released)? {
            findings.extend(Gate::new(&project.settings, class).release(&path, receipt.as_ref()));
        }
    }
    let mut refuse = |message: String, hint: String| {
        findings.push(Diagnostic::new(Code::NotReleasable, message).hint(hint))
    };
    match (git::commit(&project.root.0, "HEAD")?, deployment.release_commit()?) {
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
    let changes = git::changes(&project.root.0)?.unwrap_or_default();
    if let Some(path) = changes.first() {
        let hint = "commit or stash what `git status` shows".into();
        refuse(format!("the tree is not clean in {}, such as {path}", count(changes.len(), "path")), hint);
    }
    for class in
        classes.iter().filter(|class| class.base().starts_with(&format!("{}:", bootstrap::REPOSITORY)))
    {
        let hint = "name the real base in `from`".into();
        refuse(format!("`{}` names a stand-in as its base", class.name), hint);
    }
    Exit::Refused.unless_empty(findings)
}

/// The note for a version that is published already, if the checkout has changed since. Whoever forgot to raise the
/// version would otherwise see only "present".
pub fn unreleased_changes(deployment: &Deployment) -> Result<Option<Diagnostic>> {
    let version = &deployment.installation.version;
    let note =
        problem!(NotReleasable, "{version} is published already, without what has changed since v{version}");
    let is_dirty = git::changes(&deployment.root.0)?.is_some_and(|changes| !changes.is_empty());
    let commits = git::commit(&deployment.root.0, "HEAD")?.zip(deployment.release_commit()?);
    Ok(commits
        .is_some_and(|(head, release)| head != release || is_dirty)
        .then(|| note.hint("to release that, raise `version`, commit and tag")))
}

pub struct Release {
    pub options: BuildOptions,
    pub as_delta: bool,
    pub recompresses_base: bool,
    pub reuses: bool,
}

impl Release {
    pub fn build(&self, context: &Context, deployment: &Deployment, step: &mut Step) -> Result<Artifact> {
        let project = deployment.checkout()?;
        let class = project.class(&step.class)?;
        let releases = Releases { context, deployment, below: Some(&deployment.installation.version) };
        let BuildOptions { platform, parent, .. } = &self.options;
        let reusable =
            if self.reuses { releases.find(&class, platform.as_ref(), parent.as_deref())? } else { None };
        step.parent = None;
        step.reused = reusable.as_ref().map(|reusable| reusable.reference.clone());
        let (packer, artifact) = match &reusable {
            Some(reusable) => releases.repack(&class, reusable)?,
            None => self.build_anew(context, deployment, &class, step)?,
        };
        if class.hot.is_empty() && class.manifest.formats.contains(&LayerFormat::Soci) {
            let note = problem!(
                NoHotList,
                "`{}` is lazy, but has no list of hot files, so a start fetches more than it needs",
                class.name
            );
            context.note(note.hint(format!("run `sandcast hot {}`, and commit the list", class.name)));
        }
        let mut artifact =
            formats::publishable(&packer, artifact, deployment.destination.taken(&class.manifest.formats))?;
        let inspection = artifact.image(&step.target.to_string(), None)?.inspect(&context.home)?;
        step.size_bytes = Some(inspection.inventory.size_bytes);
        Exit::Refused
            .unless_empty(Vec::from_iter(Gate::new(&project.settings, &class).size(&inspection.inventory)))?;
        context.note_all(inspection.inventory.findings());
        if deployment.installation.is_release
            && let Some(recipe) = &inspection.recipe
        {
            sbom::refuse_if_too_many(&inspection)?;
            let subject = parts::subject(&artifact, &inspection)?;
            let provenance = attest::provenance(step, &subject.digest, recipe, &builder());
            for (media_type, document) in [
                ("application/vnd.cyclonedx+json", sbom::cyclonedx(&inspection)),
                ("application/vnd.in-toto+json", provenance),
            ] {
                artifact
                    .attached
                    .push((None, pack::referrer(&subject, media_type, &json::pretty(&document))));
            }
        }
        Ok(artifact)
    }

    fn build_anew(
        &self,
        context: &Context,
        deployment: &Deployment,
        class: &Class,
        step: &mut Step,
    ) -> Result<(Packer, Artifact)> {
        let project = deployment.checkout()?;
        // What was proved at this commit is what goes out. An older cache would ship the packages of its own day.
        let tag = Job { context, project, class, options: &self.options }.tag()?;
        let proved = context.engine.find_image(&tag)?.map_or(Ok(None), |image| Recipe::of(&image.config))?;
        let commit = deployment.release_commit()?;
        let fresh =
            self.options.fresh || proved.is_none_or(|recipe| recipe.commit != commit || recipe.base.stand_in);
        let options = &BuildOptions { fresh, ..self.options.clone() };
        // A parent keeps its tag, so that the engine still has it for its children.
        let tag = if project.children_of(class)?.is_empty() { None } else { Some(tag) };
        let built = Job { context, project, class, options }.image(tag.as_deref())?;

        let base =
            if self.recompresses_base { built.base.at_hand() } else { built.base.in_registry(context)? };
        let mut packer = built.packer(&context.engine, base.as_ref())?;
        let mut artifact = packer.artifact(&built.image)?;
        if self.as_delta
            && let Some((delta, parent)) = delta::pack(context, deployment, step, &built, &mut packer)?
        {
            (artifact, step.parent) = (delta, Some(parent));
        }
        Ok((packer, artifact))
    }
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

//! Which images a registry must hold, and whether those that it holds are the right ones.

use std::collections::{BTreeMap, HashMap};

use sandcast_core::host::parallel;
use sandcast_core::manifest::Recipe;
use sandcast_core::oci::{Digest, Platform, Reference};
use sandcast_core::project::check;
use sandcast_core::project::settings::profile::{Mode, Origin};
use sandcast_core::support::{Code, Diagnostic, Result, Verdict, problem};
use serde::Serialize;

use super::configs;
use crate::deployment::installation::Installation;
use crate::deployment::{Deployment, DeploymentOptions};
use crate::image::{Artifact, Context, Destination};

/// One image that a registry must hold, and what was done about it.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub class: String,
    pub source: Source,
    pub target: Reference,
    /// Before this call.
    pub present: bool,
    pub digest: Option<Digest>,
    pub pushed_bytes: u64,
    /// Known for an image that this call built.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size_bytes: Option<u64>,
    /// For a delta, the release whose layers it shares.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Reference>,
    /// With `--reuse`, the release whose layers it has, so that it was not built.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reused: Option<Reference>,
    /// Of an image that this call pushed, the formats that are pulled by a digest of their own.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub formats: BTreeMap<String, Digest>,
    /// The platforms that other machines have yet to push. Until then there is no tag.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits_for: Vec<String>,
    #[serde(skip)]
    pub is_done: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Pull,
    Built,
    Derive,
}

/// What a registry says of a tag that it has. wrangler's list gives only the fact.
#[derive(Debug, Clone, Default)]
pub struct Held {
    pub digest: Option<Digest>,
    pub recipe: Option<Recipe>,
    pub platforms: Vec<Platform>,
}

/// Lists the images that the registry must hold. Each derived image comes right after its base. `held` answers for the
/// target of each step.
fn steps<'a>(installation: &Installation, held: impl Fn(&Reference) -> Option<&'a Held>) -> Vec<Step> {
    let classes = if installation.mode == Mode::Registry { &installation.classes[..] } else { &[] };
    let wanted = classes.iter().flat_map(|class| {
        let source = if installation.base == Origin::Built { Source::Built } else { Source::Pull };
        let derived = installation
            .overlays
            .contains_key(class)
            .then(|| (class, Source::Derive, installation.deployed_image(class)));
        std::iter::once((class, source, installation.base_image(class))).chain(derived)
    });
    let step = |(class, source, target): (&String, Source, Reference)| {
        let held = held(&target);
        Step {
            class: class.clone(),
            source,
            target,
            present: held.is_some(),
            digest: held.and_then(|held| held.digest.clone()),
            pushed_bytes: 0,
            size_bytes: None,
            parent: None,
            reused: None,
            formats: BTreeMap::new(),
            waits_for: Vec::new(),
            is_done: false,
        }
    };
    wanted.map(step).collect()
}

/// A finding if the tag of `step` records another commit, base or overlay than the plan expects.
pub fn mismatch(
    installation: &Installation,
    step: &Step,
    held: &Held,
    base: Option<&Held>,
    release_commit: Option<&str>,
) -> Option<Diagnostic> {
    held.digest.as_ref()?;
    let recipe = held.recipe.as_ref();
    let derivation = recipe.and_then(|recipe| recipe.overlay.as_ref());
    let comparisons = match step.source {
        Source::Pull => Vec::new(),
        Source::Built => vec![("commit", recipe.and_then(|recipe| recipe.commit.as_deref()), release_commit)],
        Source::Derive => {
            let hash = installation.overlays.get(&step.class).map(|overlay| overlay.hash.as_str());
            let base = base.and_then(|base| base.digest.as_ref()).map(Digest::as_str);
            let (made_hash, made_on) =
                derivation.map(|made| (&*made.hash, made.base_digest.as_str())).unzip();
            vec![("overlay hash", made_hash, hash), ("base digest", made_on, base)]
        }
    };
    comparisons.into_iter().find_map(|(what, recorded, expected)| {
        let expected = expected.filter(|expected| recorded != Some(expected))?;
        let recorded = recorded.unwrap_or("(none)");
        let message =
            format!("{} records the {what} {recorded}, but the plan expects {expected}", step.target);
        let hint = "sandcast never moves a tag: delete it in the registry, or use a new version";
        Some(Diagnostic::new(Code::TagMismatch, message).hint(hint))
    })
}

/// The steps as the registry stands, and the findings against tags that it has.
pub fn survey(deployment: &Deployment) -> Result<(Vec<Step>, Vec<Diagnostic>)> {
    let Deployment { installation, destination, .. } = deployment;
    let threads = if destination.cloudflare.is_some() { 1 } else { 8 };
    let answers = parallel::map(&steps(installation, |_| None), threads, |step| {
        Ok(held(destination, &step.target)?.map(|held| (step.target.to_string(), held)))
    })?;
    let held: HashMap<String, Held> = answers.into_iter().flatten().collect();
    let steps = steps(installation, |target| held.get(&target.to_string()));
    let commit = if installation.base == Origin::Built { deployment.release_commit()? } else { None };
    let findings = steps.iter().filter_map(|step| {
        let base = held.get(&installation.base_image(&step.class).to_string());
        mismatch(installation, step, held.get(&step.target.to_string())?, base, commit.as_deref())
    });
    let mut findings = Vec::from_iter(findings);
    for step in &steps {
        let Some(Held { recipe: Some(recipe), platforms, .. }) =
            held.get(&step.target.to_string()).filter(|held| !held.platforms.is_empty())
        else {
            continue;
        };
        for lacking in installation
            .platforms_of(&step.class, &recipe.manifest)?
            .iter()
            .filter(|wanted| !platforms.iter().any(|one| wanted.accepts(one)))
        {
            findings.push(problem!(TagMismatch, "{} was published without {lacking}", step.target).hint(
                "delete the tag and run `images` again, or leave that out of the profile's `platforms`",
            ));
        }
    }
    Ok((steps, findings))
}

/// Asks the registry about a tag. Gives `None` only when it says that it has none. One that does not answer is a
/// failure.
fn held(destination: &Destination, image: &Reference) -> Result<Option<Held>> {
    if let Some(cloudflare) = &destination.cloudflare
        && !cloudflare.has(image)?
    {
        return Ok(None);
    }
    let Some(repository) = destination.repository(image) else { return Ok(Some(Held::default())) };
    let Some(manifest) = repository.find_manifest(image.selector())? else { return Ok(None) };
    let digest = Some(manifest.digest.clone());
    let platforms = manifest.parsed.children().iter().filter_map(|entry| entry.platform.clone()).collect();
    Ok(Some(Held {
        digest,
        platforms,
        recipe: Recipe::of(&Artifact::of(&repository, manifest).any_image()?.config)?,
    }))
}

/// Decides whether a deploy may go ahead. Gives the images that the configs name, the findings against them, and notes
/// on stale configs.
pub fn admit(context: &Context, options: &DeploymentOptions) -> Result<(Vec<Step>, Verdict)> {
    let deployment = Deployment::load(context, options)?;
    let hint = "check `docker login`; Docker Hub and Quay also answer so for a repository that `images` has not made yet";
    let (mut steps, mut findings) =
        survey(&deployment).map_err(|failure| failure.advising(Code::Unauthorized, hint))?;
    if deployment.installation.mode == Mode::Build {
        let project = deployment.checkout()?;
        findings.extend(
            context.findings_of(check::check(project, &project.classes(&deployment.installation.classes)?)?),
        );
    }
    steps.retain(|step| step.target == deployment.installation.deployed_image(&step.class));
    findings.extend(steps.iter().filter(|step| !step.present).map(|step| {
        problem!(MissingImage, "the registry does not have {}", step.target)
            .hint(format!("run `sandcast images{}`", options.flags()))
    }));
    for step in steps.iter().filter(|step| step.present) {
        match deployment.trusted(&step.class) {
            Err(failure) if failure.is(Code::Untrusted) => findings.extend(failure.findings),
            trusted => drop(trusted?),
        }
    }
    let mut verdict = Verdict { findings, notes: Vec::new() };
    verdict.extend(configs::vet(context, &deployment, options)?);
    Ok((steps, verdict))
}

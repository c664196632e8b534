//! `images`: everything that is absent is built and checked first, and only then is anything pushed.

use sandcast_core::host;
use sandcast_core::host::terminal;
use sandcast_core::manifest::{Manifest, Recipe};
use sandcast_core::oci::{Platform, Reference};
use sandcast_core::support::{Diagnostic, Exit, Result, count, json, problem, usage};

use super::parts::{self, Parts};
use super::plan::{self, Source, Step};
use super::upload::{Made, push_all};
use super::{built, cloudflare, delta, derive};
use crate::advisories::Advisories;
use crate::build::BuildOptions;
use crate::build::reuse::Releases;
use crate::deployment::installation::Installation;
use crate::deployment::{Deployment, DeploymentOptions, unpublished};
use crate::engine::Network;
use crate::image::signature::Signer;
use crate::image::{Artifact, Context, Image, pack};
use crate::inventory::audit::statements;

#[derive(clap::Args)]
pub struct Request {
    #[command(flatten)]
    deployment: DeploymentOptions,
    /// Print the plan, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before the project's release. Without a terminal, it never asks
    #[arg(long, short)]
    yes: bool,
    /// Only this class, and those that it stands on
    #[arg(long = "class", value_name = "CLASS")]
    classes: Vec<String>,
    /// Do not build a locked class whose inputs are those of its last release, but take that release's layers
    #[arg(long, conflicts_with = "fresh")]
    reuse: bool,
    /// Publish each built image as the previous release plus one layer of the differences
    #[arg(long)]
    delta: bool,
    /// Build locked classes from what `vendor` saved, with no network
    #[arg(long, conflicts_with = "network")]
    offline: bool,
    /// The network that the builds' commands use
    #[arg(long, value_enum, default_value_t)]
    network: Network,
    /// Build with no cached layer, even what `check-image` has proved at this commit
    #[arg(long)]
    fresh: bool,
    /// Of a class with `platforms`, build only this one here, and leave the rest to other machines
    #[arg(long, value_parser = Platform::argument)]
    platform: Option<Platform>,
    /// Compress the base's layers here instead of taking them from its registry
    #[arg(long)]
    recompress_base: bool,
    /// Sign each image that this call builds, with a key of cosign's. Its password is in COSIGN_PASSWORD
    #[arg(long, value_name = "FILE|env://NAME")]
    sign: Option<String>,
    #[command(flatten)]
    advisories: Advisories,
}

/// The images of this version that another is made on.
#[derive(Clone, Copy)]
struct Below<'a> {
    /// For an overlay, its class's image, if this call is about to push that too.
    base: Option<&'a Artifact>,
    /// For a class on a class, its parent's image of each platform.
    parent: &'a [Image],
}

impl Request {
    /// Builds or copies every image that the registry lacks. Also gives the findings against tags that are there.
    pub fn publish(&self, context: &Context) -> Result<(Vec<Step>, Vec<Diagnostic>)> {
        let mut deployment = Deployment::load_to_push(context, &self.deployment)?;
        deployment.narrow(&self.classes)?;
        let signer = self.sign.as_ref().map(|key| Signer::read(&context.cwd, key)).transpose()?;
        let (mut steps, findings) = plan::survey(&deployment)?;
        for step in steps
            .iter()
            .filter(|step| step.present && step.source != Source::Derive && deployment.trust.is_some())
        {
            let repository = deployment.destination.direct(&step.target)?;
            deployment.require_trust(
                &step.class,
                &repository,
                &Artifact::of(&repository, repository.manifest(step.target.selector())?),
            )?;
        }
        if let Some(step) =
            steps.iter().find(|step| signer.is_some() && (step.present || step.source == Source::Pull))
        {
            let note =
                problem!(Untrusted, "`--sign` signs only what this call builds, and so not {}", step.target);
            context.note(note.hint("if you vouch for it and it has no signature, use `cosign sign`"));
        }
        if steps.iter().any(|step| step.present && step.source == Source::Built) {
            context.note_all(context.or_note(built::unreleased_changes(&deployment)).flatten());
        }
        let mut absent: Vec<&mut Step> = steps.iter_mut().filter(|step| !step.present).collect();
        let of = |source: Source| {
            absent.iter().filter(move |step| step.source == source).map(|step| step.class.clone())
        };
        of(Source::Derive).try_for_each(|class| derive::vet(&deployment, &class))?;
        let to_build: Vec<String> = of(Source::Built).collect();
        let vet = || if to_build.is_empty() { Ok(()) } else { built::vet(&deployment, &to_build) };
        if self.dry_run {
            context.or_note(vet());
            for step in absent.iter_mut().filter(|step| step.source == Source::Built) {
                self.foresee(context, &deployment, step)?;
            }
        } else if !absent.is_empty() && findings.is_empty() {
            vet()?;
            self.confirm(&deployment, to_build.len())?;
            let mut made: Vec<Made> = Vec::new();
            for index in 0..absent.len() {
                let parent =
                    parent_of(&deployment, absent[index], absent.iter().map(|step| &**step).zip(&made))?;
                let follows_base = index > 0 && absent[index - 1].class == absent[index].class;
                let base = match made.last().filter(|_| follows_base) {
                    Some(Made::Whole(base)) => Some(&**base),
                    Some(_) => {
                        absent[index].waits_for = absent[index - 1].waits_for.clone();
                        made.push(Made::Nothing);
                        continue;
                    }
                    None => None,
                };
                let below = Below { base, parent: &parent };
                made.push(self.prepare(context, &deployment, absent[index], below, signer.as_ref())?);
            }
            push_all(context, &deployment, &mut absent, made, signer.as_ref())?;
        }
        Ok((steps, findings))
    }

    /// For a dry run, notes the earlier release that a class would reuse, or else be a delta on.
    fn foresee(&self, context: &Context, deployment: &Deployment, step: &mut Step) -> Result<()> {
        step.reused = self.reusable(context, deployment, step, self.platform.as_ref())?;
        if self.delta && step.reused.is_none() {
            step.parent = delta::parent(context, deployment, step, None)?.map(|parent| parent.reference);
        }
        Ok(())
    }

    fn confirm(&self, deployment: &Deployment, images: usize) -> Result<()> {
        let installation = &deployment.installation;
        let Installation { version, registry, .. } = installation;
        let question = format!("Publish {} of version {version} to {registry}?", count(images, "image"));
        if installation.is_release && images > 0 && !self.yes && !terminal::agrees(&question)? {
            Err(problem!(NotReleasable, "cancelled; nothing was published")
                .hint("with no `--profile`, `images` means the project's own release")
                .refused())
        } else {
            Ok(())
        }
    }

    /// Audits an image that is to be deployed, and attaches what is accepted. A base under an overlay is not judged,
    /// since the overlay may fix it.
    fn hold_to_policy(
        &self,
        context: &Context,
        Deployment { installation, .. }: &Deployment,
        step: &Step,
        artifact: &mut Artifact,
    ) -> Result<()> {
        let Some(policy) =
            installation.audit.as_ref().filter(|_| step.target == installation.deployed_image(&step.class))
        else {
            return Ok(());
        };
        for image in artifact.images(&step.target.to_string())? {
            let inspection = image.inspect(&context.home)?;
            let now = host::now();
            let mut audit = self.advisories.audit(context, &inspection)?;
            let findings = context.findings_of(audit.judge(policy, &inspection.image, &now));
            Exit::Refused.unless_empty([findings, inspection.inventory.findings()].concat())?;
            let accepted = statements::openvex(&inspection, &audit, &installation.name, &now);
            let subject = parts::subject(artifact, &inspection)?;
            let attached = accepted.map(|document| {
                (None, pack::referrer(&subject, statements::OPENVEX, &json::pretty(&document)))
            });
            artifact.attached.extend(attached);
        }
        Ok(())
    }

    fn prepare<'a>(
        &self,
        context: &Context,
        deployment: &'a Deployment,
        step: &mut Step,
        Below { base, parent }: Below,
        signer: Option<&'a Signer>,
    ) -> Result<Made<'a>> {
        let (base, manifest) = match step.source {
            Source::Pull => (None, Manifest::default()),
            Source::Built => (None, deployment.checkout()?.class(&step.class)?.manifest),
            Source::Derive => {
                let base = base
                    .cloned()
                    .map_or_else(|| derive::existing_base(context, deployment, &step.class), Ok)?;
                let recipe = Recipe::of(&base.any_image()?.config)?;
                (Some(base), recipe.unwrap_or_default().manifest)
            }
        };
        let wanted = deployment.installation.platforms_of(&step.class, &manifest)?;
        if let Some(only) = self
            .platform
            .as_ref()
            .filter(|only| step.source != Source::Pull && !wanted.iter().any(|one| only.accepts(one)))
        {
            let hint = "list it in the class's `platforms`, or leave out `--platform`";
            return Err(usage(format!("`{}` is not released for {only}", step.class), hint));
        }
        let below = Below { base: base.as_ref(), parent };
        if wanted.is_empty() {
            return self.make(context, deployment, step, below, None).map(|whole| Made::Whole(whole.into()));
        }
        let mut parts = Parts {
            deployment,
            signer,
            wanted,
            base: base.as_ref().map(|base| base.manifest.digest.clone()),
            own: Vec::new(),
        };
        let can_make = |platform: &Platform| match &self.platform {
            Some(only) => Ok(only.accepts(platform)),
            None => {
                let reusable = self.reusable(context, deployment, step, Some(platform))?;
                Ok(reusable.is_some() || context.engine.runs(platform)?)
            }
        };
        for platform in parts.left_to_build(step, can_make)? {
            let part = self.make(context, deployment, step, below, Some(&platform))?;
            parts.own.push((platform, part));
        }
        Ok(parts.join(step)?.map_or(Made::Parts(parts), |whole| Made::Whole(whole.into())))
    }

    /// With `--reuse`, the last release of a step's class if that has the checkout's inputs.
    fn reusable(
        &self,
        context: &Context,
        deployment: &Deployment,
        step: &Step,
        platform: Option<&Platform>,
    ) -> Result<Option<Reference>> {
        if !self.reuse || step.source != Source::Built {
            return Ok(None);
        }
        let class = deployment.checkout()?.class(&step.class)?;
        let releases = Releases { context, deployment, below: Some(&deployment.installation.version) };
        Ok(releases.find(&class, platform, None)?.map(|release| release.reference))
    }

    fn make(
        &self,
        context: &Context,
        deployment: &Deployment,
        step: &mut Step,
        Below { base, parent }: Below,
        platform: Option<&Platform>,
    ) -> Result<Artifact> {
        let mut artifact = match base {
            Some(base) => derive::build(context, deployment, step, base, platform, self.network)?,
            None if step.source == Source::Pull => {
                let published = context.source(&deployment.installation.published_image(&step.class));
                let release = Artifact::with_attachments(context, &published)
                    .map_err(|failure| unpublished(&published, failure))?;
                deployment.require_trust(&step.class, &published, &release).map(|()| release)?
            }
            None => {
                let Self { network, fresh, offline, delta: as_delta, .. } = *self;
                let named = deployment.checkout()?.class(&step.class)?.manifest.named_platforms();
                let parent = match platform.or(named.first()) {
                    Some(platform) => platform.choose(parent.to_vec(), |image| &image.config.platform),
                    None => parent.first().cloned(),
                };
                let platform = platform.cloned();
                let parent = parent.map(Box::new);
                let options =
                    BuildOptions { network, fresh, offline, platform, parent, ..BuildOptions::default() };
                built::Release {
                    options,
                    as_delta,
                    recompresses_base: self.recompress_base || offline,
                    reuses: self.reuse,
                }
                .build(context, deployment, step)?
            }
        };
        if step.source != Source::Pull && !deployment.installation.is_release {
            let target = &step.target;
            let note =
                problem!(NoAttestation, "{target} gets no release attestation: the project did not build it");
            context.note(note.hint("`sandcast sbom` lists what it holds"));
        }
        self.hold_to_policy(context, deployment, step, &mut artifact)?;
        if deployment.destination.cloudflare.is_some() {
            cloudflare::admit(
                context,
                deployment,
                &step.class,
                &cloudflare::image_in(&artifact, &step.target)?,
            )?;
        }
        Ok(artifact)
    }
}

/// The images of a step's parent: those that this call has made, or else those that the registry has. A parent that is
/// no class of the installation has none, and is built along with its child.
fn parent_of<'a>(
    deployment: &Deployment,
    step: &Step,
    mut made: impl Iterator<Item = (&'a Step, &'a Made<'a>)>,
) -> Result<Vec<Image>> {
    if step.source != Source::Built {
        return Ok(Vec::new());
    }
    let class = deployment.checkout()?.class(&step.class)?;
    let Some(parent) = class.manifest.from.class() else { return Ok(Vec::new()) };
    let artifacts = match made.find(|(other, _)| other.class == parent && other.source == Source::Built) {
        Some((_, Made::Whole(artifact))) => vec![(**artifact).clone()],
        Some((_, Made::Parts(parts))) => parts.own.iter().map(|(_, part)| part.clone()).collect(),
        _ if deployment.installation.classes.iter().any(|known| known == parent) => {
            Vec::from_iter(deployment.held_base(parent)?)
        }
        _ => Vec::new(),
    };
    Ok(artifacts.iter().map(|artifact| artifact.images(parent)).collect::<Result<Vec<_>>>()?.concat())
}

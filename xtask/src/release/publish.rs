//! `images`: everything that is absent is built and checked first, and only then is anything pushed.

use super::parts::{self, Parts};
use super::plan::{self, Source, Step};
use super::upload::{Made, push_all};
use super::{built, cloudflare, delta, derive};
use crate::build::BuildOptions;
use crate::engine::Network;
use crate::host;
use crate::host::terminal;
use crate::image::signature::Signer;
use crate::image::{Artifact, Context, pack};
use crate::inventory::audit::statements;
use crate::manifest::{Manifest, Recipe};
use crate::oci::Platform;
use crate::project::advisories::Advisories;
use crate::project::deployment::unpublished;
use crate::project::installation::Installation;
use crate::project::{Deployment, DeploymentOptions};
use crate::support::{Diagnostic, Exit, Result, count, json, problem, usage};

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

impl Request {
    /// Also gives the findings against tags that are there.
    pub fn publish(&self, context: &Context) -> Result<(Vec<Step>, Vec<Diagnostic>)> {
        let deployment = Deployment::load_to_push(context, &self.deployment)?;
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
            for step in absent.iter_mut().filter(|step| self.delta && step.source == Source::Built) {
                step.parent = delta::parent(context, &deployment, step, None)?.map(|parent| parent.reference);
            }
        } else if !absent.is_empty() && findings.is_empty() {
            vet()?;
            self.confirm(&deployment, to_build.len())?;
            let mut made: Vec<Made> = Vec::new();
            for index in 0..absent.len() {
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
                made.push(self.prepare(context, &deployment, absent[index], base, signer.as_ref())?);
            }
            push_all(context, &deployment, &mut absent, made, signer.as_ref())?;
        }
        Ok((steps, findings))
    }

    fn confirm(&self, deployment: &Deployment, images: usize) -> Result<()> {
        let installation = &deployment.installation;
        let Installation { version, registry, .. } = installation;
        let question = format!("Publish {} of version {version} to {registry}?", count(images, "image"));
        match installation.is_release && images > 0 && !self.yes && !terminal::agrees(&question)? {
            true => Err(problem!(NotReleasable, "cancelled; nothing was published")
                .hint("with no `--profile`, `images` means the project's own release")
                .refused()),
            false => Ok(()),
        }
    }

    /// Only what is deployed: an overlay may mend its base. What is accepted is attached.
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
            let (inspection, now) = (image.inspect(&context.home)?, host::now());
            let mut audit = self.advisories.audit(context, &inspection)?;
            let findings = context.findings_of(policy.judge(&inspection.image, &mut audit, &now));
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

    /// `base` is the class's image, if this call is about to push that too.
    fn prepare<'a>(
        &self,
        context: &Context,
        deployment: &'a Deployment,
        step: &mut Step,
        base: Option<&Artifact>,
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
        if wanted.is_empty() {
            return self
                .make(context, deployment, step, base.as_ref(), None)
                .map(|whole| Made::Whole(whole.into()));
        }
        let mut parts = Parts {
            deployment,
            signer,
            wanted,
            base: base.as_ref().map(|base| base.manifest.digest.clone()),
            own: Vec::new(),
        };
        for platform in parts.left_to_build(&context.engine, step, self.platform.as_ref())? {
            let part = self.make(context, deployment, step, base.as_ref(), Some(&platform))?;
            parts.own.push((platform, part));
        }
        Ok(parts.join(step)?.map_or(Made::Parts(parts), |whole| Made::Whole(whole.into())))
    }

    /// `base` is given for an overlay.
    fn make(
        &self,
        context: &Context,
        deployment: &Deployment,
        step: &mut Step,
        base: Option<&Artifact>,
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
                let options =
                    BuildOptions { base: None, network, fresh, offline, platform: platform.cloned() };
                built::Release { options, as_delta, recompresses_base: self.recompress_base || offline }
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

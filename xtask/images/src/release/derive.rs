//! An overlay, built on exactly the image that the registry holds or is about to hold.

use sandcast_core::dockerfile::render;
use sandcast_core::dockerfile::render::Inherited;
use sandcast_core::host::{files, terminal};
use sandcast_core::manifest::load::hold_to_tail;
use sandcast_core::manifest::recipe::Derivation;
use sandcast_core::manifest::{Recipe, recipe};
use sandcast_core::oci::Platform;
use sandcast_core::project::check;
use sandcast_core::project::settings::profile::Origin;
use sandcast_core::support::{Exit, Result, problem};

use super::plan::Step;
use crate::build::base::BaseImage;
use crate::build::{Raw, leaks, prove};
use crate::deployment::Deployment;
use crate::engine::{Build, Network};
use crate::image::{Artifact, Context, formats};

/// What can be refused with no engine.
pub fn vet(deployment: &Deployment, class: &str) -> Result<()> {
    let overlay = &deployment.installation.overlays[class].entries;
    deployment.tail_of(class)?.iter().try_for_each(|tail| hold_to_tail(overlay, tail))?;
    Exit::Refused.unless_empty(check::pins_of(overlay)?.findings)
}

pub fn build(
    context: &Context,
    deployment: &Deployment,
    step: &mut Step,
    artifact: &Artifact,
    platform: Option<&Platform>,
    network: Network,
) -> Result<Artifact> {
    let engine = &context.engine;
    let overlay = &deployment.installation.overlays[&step.class];

    let base = artifact.image(&deployment.installation.base_image(&step.class).to_string(), platform)?;
    if platform.is_none() && artifact.images(&base.name)?.len() > 1 {
        let target = &step.target;
        let platform = &base.config.platform;
        let note =
            problem!(OverlaySkipped, "{target} is for {platform} only, though its base has more platforms");
        context.note(note.hint("run `images` on a machine of the platform that you deploy to"));
    }
    let inherited = Inherited {
        user: base.config.config.user.clone(),
        platform: base.config.platform.to_string(),
        tail: recipe::tail_of(&base.config)?,
        has_certificates: Recipe::of(&base.config)?
            .is_some_and(|recipe| !recipe.manifest.certificates.is_empty()),
    };
    inherited.tail.iter().try_for_each(|tail| hold_to_tail(&overlay.entries, tail))?;
    let derivation = Derivation { hash: overlay.hash.clone(), base_digest: base.digest.clone() };
    let recipe = Recipe::derive(&base.config, &step.class, &overlay.entries, derivation)?;

    let name = base.name_in(engine)?;
    terminal::progress("Building", format!("{} on {}", step.target, base.digest));
    let class = &overlay.entries;
    let gathered = files::gather(&overlay.folder, overlay.entries.manifest.context_paths())?;
    let rendered = &render::overlay_dockerfile(class, &name, &inherited);
    let build = Build {
        class,
        rendered,
        context: &gathered.path,
        recipe: &recipe,
        network,
        no_cache: true,
        secrets: &leaks::secrets_for(context, class, false)?,
        platform: Some(inherited.platform.clone()),
    };
    let below = BaseImage::new(name.clone(), engine.image(&name)?);
    let raw = Raw::build(engine, below, &build)?;
    let built = prove(context, class, raw, None)?;
    step.size_bytes = Some(built.image.size_bytes);
    let packer = built.packer(engine, Some(&base))?;
    formats::publishable(
        &packer,
        packer.artifact(&built.image)?,
        deployment.destination.taken(&recipe.manifest.formats),
    )
}

pub fn existing_base(context: &Context, deployment: &Deployment, class: &str) -> Result<Artifact> {
    if let Some(artifact) = deployment.held_base(class)? {
        return Ok(artifact);
    }
    // wrangler lists tags, but gives neither their digests nor their content.
    let own = deployment.installation.base_image(class);
    let published = deployment.installation.published_image(class);
    let unknown =
        problem!(TagMismatch, "cannot read {own} from the registry, so cannot tell that it is {published}")
            .hint("set CLOUDFLARE_ACCOUNT_ID, so that sandcast can ask the registry itself");
    if deployment.installation.base == Origin::Built {
        return Err(unknown.outside());
    }
    context.note(unknown);
    let repository = deployment.published(class);
    Ok(Artifact::of(&repository, repository.manifest(published.selector())?))
}

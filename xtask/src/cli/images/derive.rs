//! An overlay, built on exactly the image that the registry holds or is about to hold.

use crate::build::unpacked::Clean;
use crate::dockerfile::render::{self, Inherited};
use crate::engine::{Build, Engine, Network};
use crate::host::{files, terminal};
use crate::image::artifact::Parcel;
use crate::image::pack::Packer;
use crate::image::registry::Repository;
use crate::image::{Image, gzip};
use crate::manifest::load::hold_to_tail;
use crate::manifest::recipe::{self, Derivation, Recipe};
use crate::project::check;
use crate::project::settings::profile::Origin;
use crate::project::site::Site;
use crate::release::plan::Step;
use crate::support::diagnostic::{Code, Diagnostic, Exit, Result, Verdict};

/// What can be refused with no engine.
pub fn vet(site: &Site, class: &str) -> Result<()> {
    let overlay = &site.installation.overlays[class].entries;
    site.tail_of(class)?.iter().try_for_each(|tail| hold_to_tail(overlay, tail))?;
    Exit::Refused.unless_empty(check::pins_of(overlay)?.findings)
}

pub fn build(
    site: &Site,
    step: &mut Step,
    base: Option<&Parcel>,
    network: Network,
    verdict: &mut Verdict,
) -> Result<Parcel> {
    let (engine, overlay) = (Engine::new(), &site.installation.overlays[&step.class]);
    let parcel = base.cloned().map_or_else(|| existing_base(site, &step.class, verdict), Ok)?;
    let base = parcel.image(&site.installation.base_image(&step.class).to_string(), None)?;
    if parcel
        .manifest
        .parsed
        .children()
        .iter()
        .filter(|child| child.platform.as_ref().is_some_and(|platform| platform.os == "linux"))
        .count()
        > 1
    {
        let note = Diagnostic::new(
            Code::OverlaySkipped,
            format!(
                "{} is for {} only, though its base has more platforms",
                step.target, base.config.platform
            ),
        );
        verdict.notes.push(note.hint("run `images` on a machine of the platform that you deploy to"));
    }
    let inherited = Inherited {
        user: base.config.config.user.clone(),
        platform: base.config.platform.to_string(),
        tail: recipe::tail_of(&base.config)?,
    };
    inherited.tail.iter().try_for_each(|tail| hold_to_tail(&overlay.entries, tail))?;
    let derivation = Derivation { hash: overlay.hash.clone(), base_digest: base.digest.clone() };
    let recipe = Recipe::derive(&base.config, &step.class, &overlay.entries, derivation)?;

    let base_name = base.name_in(&engine)?;
    terminal::progress("Building", format!("{} on {}", step.target, base.digest));
    let context = files::gather(&overlay.folder, overlay.entries.manifest.context_paths())?;
    let rendered = render::overlay_dockerfile(&overlay.entries, &base_name, &inherited);
    let (built, _remove) = engine.build(&Build {
        class: &overlay.entries,
        rendered: &rendered,
        context: &context.path,
        recipe: &recipe,
        network,
        no_cache: true,
    })?;

    step.size_bytes = Some(built.size_bytes);

    let mut packer = Packer::new(gzip::level_of(&recipe.manifest))?;
    packer.reuse(&base);
    Clean::of(
        &Image::from_engine(&engine, &step.target.to_string(), built),
        base.config.rootfs.diff_ids.len(),
    )?
    .full(packer)
}

fn existing_base(site: &Site, class: &str, verdict: &mut Verdict) -> Result<Parcel> {
    if let Some(parcel) = site.held_base(class)? {
        return Ok(parcel);
    }
    // wrangler lists tags, but gives neither their digests nor their content.
    let (own, published) = (site.installation.base_image(class), site.installation.published_image(class));
    let unknown = Diagnostic::new(
        Code::TagMismatch,
        format!("cannot read {own} from the registry, so cannot tell that it is {published}"),
    )
    .hint("set CLOUDFLARE_ACCOUNT_ID, so that sandcast can ask the registry itself");
    if site.installation.base == Origin::Built {
        return Err(unknown.outside());
    }
    verdict.notes.push(unknown);
    let repository = Repository::new(&published);
    Ok(Parcel::of(&repository, repository.manifest(published.selector())?))
}

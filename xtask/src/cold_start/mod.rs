//! Cold starts: measuring them, holding a class to its budget, and keeping the receipt.

pub mod fit;
pub mod measure;
pub mod node;
pub mod plot;
pub mod sampler;
pub mod server;
pub mod unique;
pub mod worker;

use std::path::PathBuf;

use node::Nodes;
use sampler::Sampler;
use sandcast_core::host;
use sandcast_core::host::Root;
use sandcast_core::host::home::cache_key;
use sandcast_core::manifest::{Class, LayerFormat, Recipe};
use sandcast_core::oci::Platform;
use sandcast_core::oci::document::parse_json;
use sandcast_core::project::receipt::RECEIPT_VERSION;
use sandcast_core::project::{Project, Receipt, Series};
use sandcast_core::support::{Result, quote};
use sandcast_images::build::base::is_foreign;
use sandcast_images::build::{Job, Proved};
use sandcast_images::deployment::ImageOptions;
use sandcast_images::engine::Engine;
use sandcast_images::image::{Artifact, Context, Packer, Packing, Place, formats};
use sandcast_images::inventory::Inspection;

use self::sampler::Subject;

/// An image as `copy` would push it: with its own blobs, if it has any. It is timed as gzip unless it has the format.
fn subject_of_image(context: &Context, name: &str, sampler: &Sampler) -> Result<(Subject, Inspection)> {
    let image = context.image(name, &ImageOptions::default())?;
    let has = |format: &LayerFormat| matches!(&image.place, Place::Stored(stored) if formats::entry(&stored.siblings, *format, &image.config.platform).is_some());
    let format = sampler.format.map(|format| if has(&format) { format } else { LayerFormat::Gzip });
    format.into_iter().try_for_each(Nodes::require)?;
    let mut packer =
        Packer::temporary(Packing::of(&Recipe::of(&image.config)?.unwrap_or_default().manifest, &[]).level)?;
    packer.reuse(&image)?;
    packer.fetch()?;
    subject(context, name, &packer, packer.pack(&image)?, format, sampler.task.clone())
}

/// A class's image as `images` would push it, and its base as the baseline.
fn subjects_of_class(
    Job { context, project, class, .. }: Job,
    name: &str,
    built: &Proved,
    sampler: &Sampler,
) -> Result<(Subject, Inspection, Subject)> {
    let published = context.or_note(built.base.in_registry(context)).flatten();
    let mut packer = built.packer(&context.engine, published.as_ref())?;
    packer.fetch()?;
    let format = sampler.format_of(project, class)?;
    let typical = &class.manifest.typical;
    let in_turn = typical
        .iter()
        .map(|command| format!("sh -c {}", quote::shell(command)))
        .reduce(|all, next| format!("{all} && {next}"));
    let (own, inspection) = subject(
        context,
        name,
        &packer,
        packer.artifact(&built.image)?,
        format,
        sampler.task.clone().or(in_turn),
    )?;
    let (base, _) =
        subject(context, &built.base.name, &packer, packer.artifact(&built.base.image)?, format, None)?;
    Ok((own, inspection, base.into_baseline()))
}

fn subject(
    context: &Context,
    name: &str,
    packer: &Packer,
    gzip: Artifact,
    format: Option<LayerFormat>,
    task: Option<String>,
) -> Result<(Subject, Inspection)> {
    let inspection = gzip.image(name, None)?.inspect(&context.home)?;
    let artifact = formats::publishable(packer, gzip.clone(), format.as_slice())?;
    let other = artifact.manifest.parsed.children().get(1).filter(|entry| entry.artifact_type.is_none());
    let manifest = other.map_or(Ok(gzip.manifest), |entry| artifact.store.manifest(&entry.digest))?;
    let size_bytes = inspection.inventory.size_bytes;
    let compressed_bytes = manifest.parsed.layers.iter().map(|layer| layer.size).sum();
    let series = Series { image: name.to_owned(), size_bytes, compressed_bytes, format, ..Series::default() };
    Ok((Subject { artifact, series, task }, inspection))
}

/// The receipt of a measurement. With no `inspection`, that was of a Worker.
fn receipt(
    engine: &Engine,
    class: &Class,
    inspection: Option<&Inspection>,
    method: &str,
    baseline: Option<&Series>,
    result: &Series,
) -> Result<Receipt> {
    // The phases of each sample would bury the figures in a diff.
    let brief = |series: &Series| Series { samples: Vec::new(), ..series.clone() };
    Ok(Receipt {
        version: RECEIPT_VERSION,
        class: class.name.clone(),
        manifest: class.whole().digest(),
        machine: match inspection {
            Some(Inspection { platform, .. }) if is_foreign(engine, Platform::parse(platform).as_ref())? => {
                format!("{}, emulating {platform}", sampler::machine(engine)?)
            }
            Some(_) => sampler::machine(engine)?,
            None => "the Worker's platform".to_owned(),
        },
        base: inspection.and_then(|inspection| Some(inspection.recipe.as_ref()?.base.clone())),
        method: method.to_owned(),
        measured_at: host::now(),
        baseline: baseline.map(brief),
        result: brief(result),
    })
}

/// Finds this machine's last measurement of the image or, failing that, its class's receipt.
pub fn recall(context: &Context, inspection: &Inspection) -> Result<Vec<Series>> {
    let path = memory_of(context, inspection)?;
    if fs_err::exists(&path)? {
        return parse_json(&path.to_string_lossy(), &fs_err::read(&path)?);
    }
    let (Some(recipe), Some(root)) = (&inspection.recipe, Project::root_above(&context.cwd.0)) else {
        return Ok(Vec::new());
    };
    let receipt = Receipt::read(
        &Root(root.to_owned()),
        &recipe.class,
        &Receipt::path(&recipe.class, &recipe.manifest, &inspection.platform),
    )?
    .filter(|receipt| receipt.manifest == recipe.manifest.digest());
    Ok(receipt.into_iter().flat_map(|receipt| receipt.baseline.into_iter().chain([receipt.result])).collect())
}

fn memory_of(context: &Context, inspection: &Inspection) -> Result<PathBuf> {
    context.home.state(&cache_key("cold-starts", &inspection.inventory.layers))
}

//! What `cold-start`, `fit`, `check` and `report` share: subjects, verdicts and receipts.

pub mod plot;
pub mod sampler;
pub mod server;
pub mod unique;
pub mod worker;

use sampler::Subject;

use crate::host::files;
use crate::host::home::Home;
use crate::image::pack::Packer;
use crate::image::{Image, Place, gzip};
use crate::inventory::Inspection;
use crate::manifest::Class;
use crate::manifest::recipe::{Base, Recipe};
use crate::project::Project;
use crate::project::receipt::{RECEIPT_VERSION, Receipt, Series};
use crate::support::diagnostic::{Code, Diagnostic, Location, Result};
use crate::support::json;

/// An image from a registry keeps its own blobs. Any other is compressed as `images` would.
pub fn subject(name: &str, image: &Image, is_baseline: bool) -> Result<(Subject, Inspection)> {
    let mut packer = Packer::new(
        Recipe::of(&image.config)?.map_or(gzip::DEFAULT_LEVEL, |recipe| gzip::level_of(&recipe.manifest)),
    )?;
    if let Place::Stored(_) = image.place {
        packer.fetch_gzip_layers(image)?;
    }
    let parcel = packer.pack(image)?;
    let inspection = parcel.image(name, None)?.inspect(&Home::find()?)?;
    let compressed_bytes = parcel.manifest.parsed.layers.iter().map(|layer| layer.size).sum();
    let series = Series {
        image: name.to_owned(),
        is_baseline,
        size_bytes: inspection.inventory.size_bytes,
        compressed_bytes,
        ..Series::default()
    };
    Ok((Subject { parcel, series }, inspection))
}

pub fn receipt(
    class: &Class,
    base: Option<Base>,
    instrument: String,
    baseline: Option<&Series>,
    result: &Series,
) -> Receipt {
    // The phases of each sample would bury the figures in a diff.
    let brief = |series: &Series| Series { samples: Vec::new(), ..series.clone() };
    Receipt {
        version: RECEIPT_VERSION,
        class: class.name.clone(),
        manifest: class.manifest.digest(),
        machine: if base.is_some() { sampler::machine() } else { "the Worker's platform".to_owned() },
        base,
        instrument,
        measured_at: crate::host::now(),
        baseline: baseline.map(brief),
        result: brief(result),
    }
}

pub fn read_receipt(project: &Project, class: &str) -> Result<Option<Receipt>> {
    let path = Receipt::path(class);
    if !project.root.join(&path).exists() {
        return Ok(None);
    }
    let receipt =
        serde_json::from_str::<Receipt>(&project.root.read(&path)?.text).map_err(|error| error.to_string());
    let receipt = receipt.and_then(|receipt| {
        if receipt.version <= RECEIPT_VERSION { Ok(receipt) } else { Err("a newer sandcast wrote it".into()) }
    });
    receipt.map(Some).map_err(|why| {
        let problem =
            Diagnostic::new(Code::Unreadable, format!("{path} is not a receipt that can be read: {why}"))
                .at(Location::new(&path, 1));
        problem.hint(format!("delete it, and run `sandcast cold-start {class}`")).invalid()
    })
}

/// Keeps a measurement for the HTML report of each image in it.
pub fn remember(inspections: &[&Inspection], results: &[Series]) -> Result<()> {
    let home = Home::find()?;
    inspections.iter().try_for_each(|inspection| {
        files::write(&home.state.join(memory_of(inspection)), json::compact(results))
    })
}

/// This machine's last measurement of the image or, failing that, its class's receipt.
pub fn recall(inspection: &Inspection, project: Option<&Project>) -> Result<Vec<Series>> {
    let remembered = std::fs::read(Home::find()?.state.join(memory_of(inspection)))
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let committed = || {
        let recipe = inspection.recipe.as_ref()?;
        let receipt = read_receipt(project?, &recipe.class).ok()??;
        (receipt.manifest == recipe.manifest.digest())
            .then(|| receipt.baseline.into_iter().chain([receipt.result]).collect())
    };
    Ok(remembered.or_else(committed).unwrap_or_default())
}

fn memory_of(inspection: &Inspection) -> String {
    format!("cold-starts/{}.json", crate::oci::sha256_hex(json::compact(&inspection.inventory.layers)))
}

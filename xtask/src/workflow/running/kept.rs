//! The images that records and snapshots need, and what is in them.

use crate::diagnostic::Verdict;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::engine::{Engine, EngineImage};
use crate::host::home::Home;
use crate::image::Image;
use crate::oci::Digest;
use crate::oci::Platform;
use crate::record::Record;
use crate::store::Store;
use crate::workflow::Context;

/// A tag here keeps `docker image prune` from taking an image that a record or a snapshot needs.
pub const KEPT: &str = "sandcast.local/kept";

pub fn kept_tag(id: &Digest) -> String {
    format!("{KEPT}:{}", id.hex())
}

pub fn keep(engine: &Engine, image: &EngineImage) -> Result<()> {
    if image.tags.contains(&kept_tag(&image.id)) {
        Ok(())
    } else {
        engine.tag(&image.id, &kept_tag(&image.id))
    }
}

/// Reads the images that no question has needed yet. One that is gone is a note, since its runs cannot match.
pub fn list_packages(context: &Context, store: &Store) -> Result<Verdict> {
    let mut verdict = Verdict::default();
    for record in store.unlisted_images()? {
        let Some(digest) = &record.digest else { continue };
        match image_of(context, &record).and_then(|image| image.inspect(&Home::find()?)).ok() {
            Some(inspection) => store.list_packages(digest, &inspection.inventory.packages)?,
            None => {
                let note = Diagnostic::new(
                    Code::NoSuchImage,
                    format!("{} ({digest}) cannot be read, so its packages are not known", record.image),
                );
                verdict
                    .notes
                    .push(note.hint(format!("`sandcast records list --image {digest}` shows its runs")));
            }
        }
    }
    Ok(verdict)
}

/// The image that a run used, by id or by digest and never by tag. It is read where it is, and not pulled.
pub fn image_of(context: &Context, record: &Record) -> Result<Image> {
    let in_engine = record.image_id.iter().map(|id| format!("docker-daemon:{id}"));
    let mut places =
        in_engine.chain(record.places(None).into_iter().map(|reference| format!("docker://{reference}")));
    let platform = record.platform.as_deref().and_then(Platform::parse);
    places.find_map(|name| Image::open(&name, &context.folder.0, platform.as_ref()).ok()).ok_or_else(|| {
        let problem = Diagnostic::new(
            Code::NoSuchImage,
            format!("neither the engine nor a registry has the image of the run `{}`", record.id),
        );
        problem
            .hint(format!("`sandcast records show {}` says where it was; check `docker login`", record.id))
            .outside()
    })
}

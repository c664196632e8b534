//! The images that records and snapshots need, and what is in them.

use crate::diagnostic::Verdict;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::engine::{Engine, EngineImage};
use crate::host::home::Home;
use crate::image::Image;
use crate::oci::Digest;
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
        let in_engine = record.image_id.iter().map(|id| format!("docker-daemon:{id}"));
        let in_registry = record.places(None).into_iter();
        let mut places = in_engine.chain(in_registry.map(|reference| format!("docker://{reference}")));
        match places.find_map(|name| {
            Image::open(&name, &context.folder.0, None).and_then(|image| image.inspect(&Home::find()?)).ok()
        }) {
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

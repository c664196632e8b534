//! The images that past runs started from, and the packages in them.

use sandcast_core::oci::Platform;
use sandcast_core::support::{Code, Diagnostic, Result, diagnostic, problem};
use sandcast_images::deployment::lookup::RUN_PREFIX;
use sandcast_images::image::{Context, Image};

use crate::sandbox::Record;
use crate::service::Service;
use crate::store::Store;

/// Reads the images that no question has needed yet. Gives whether every run's packages are known; notes say why not.
pub fn list_packages(context: &Context, store: &Store, needs_sources: bool) -> Result<bool> {
    let mut gaps = Vec::new();
    if store.has_run_without_digest()? {
        let gap = problem!(NotRestored: "unknown-image", "some runs have no digest, so their packages are not known");
        gaps.push(gap.hint("`sandcast records export` shows them"));
    }
    for (record, is_listed) in store.unlisted_images()? {
        let Some(digest) = record.start() else { continue };
        match image_of(context, store, &record)
            .and_then(|(image, lost)| Ok((image.inspect(&context.home)?.inventory, lost)))
        {
            Ok((inventory, lost)) => {
                let hint = format!("runs of {} may have had packages that are not listed", record.image);
                let own: Vec<_> =
                    inventory.findings().into_iter().map(|finding| finding.hint(&hint)).chain(lost).collect();
                store.list_packages(digest, &inventory, own.is_empty())?;
                gaps.extend(own);
            }
            Err(_) if is_listed > 0 && !needs_sources => {}
            Err(failure) => {
                let image = &record.image;
                let note =
                    problem!(NoSuchImage, "{image} ({digest}) cannot be read, so its packages are not known");
                let hint = format!("`sandcast records show {}` is one of its runs", record.id);
                gaps.push(note.because(failure).hint(hint));
            }
        }
    }
    let is_whole = gaps.is_empty();
    context.note_all(gaps);
    Ok(is_whole)
}

/// What `run:ID` names.
pub fn image_of_run(context: &Context, name: &str) -> Result<Image> {
    let store = Service::open(context)?.store;
    let (image, lost) = image_of(context, &store, &store.get(name)?)?;
    context.note_all(lost);
    Ok(image)
}

/// What a run started from, by id or by digest and never by tag. It is read where it is, and not pulled.
/// If that was a snapshot which is gone, this gives the image under it, and a note.
fn image_of(context: &Context, store: &Store, record: &Record) -> Result<(Image, Option<Diagnostic>)> {
    let platform = record.platform.as_deref().and_then(Platform::parse);
    let open = |name: String| Image::open(&name, context, platform.as_ref());
    if let Some(snapshot) = &record.snapshot
        && let Some(image) =
            store.places(snapshot)?.into_iter().find_map(|place| open(format!("docker://{place}")).ok())
    {
        return Ok((Image { name: format!("{RUN_PREFIX}{}", record.id), ..image }, None));
    }
    let in_engine =
        record.snapshot.iter().chain(&record.image_id).map(|id| open(format!("docker-daemon:{id}")));
    let in_registries =
        record.places(None).into_iter().map(|reference| open(format!("docker://{reference}")));
    let gone =
        problem!(NoSuchImage, "neither the engine nor a registry gave the image of the run `{}`", record.id)
            .hint(format!("`sandcast records show {}` says where it was", record.id));
    let in_engine = in_engine.filter(|found| !found.as_ref().is_err_and(|why| why.is(Code::NoSuchImage)));
    let image = diagnostic::first(in_engine.chain(in_registries), gone)?;
    let lost = record.snapshot.as_ref().filter(|snapshot| **snapshot != image.id).map(|snapshot| {
let id = &record.id;
let snapshot = snapshot.short();
problem!(NotRestored: "unknown-image", "the run `{id}` started from the snapshot {snapshot}, which is not here, so only its image was read").hint("a snapshot stays on the machine that saved it")
    });
    Ok((Image { name: format!("{RUN_PREFIX}{}", record.id), ..image }, lost))
}

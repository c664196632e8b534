//! Making an image of a sandbox's files: the guest says what changed, and that becomes one more layer.

use std::collections::BTreeSet;
use std::io::{self, Read};

use memchr::memmem::Finder;
use sandcast_core::host::terminal;
use sandcast_core::oci::{Digest, paths};
use sandcast_core::support::{Exit, Result, printable, problem};
use sandcast_images::engine::EngineImage;
use sandcast_images::image::Context;
use sandcast_images::image::layers::spool;
use sandcast_images::layer::tree::{self, File, Node};
use sandcast_images::layer::{Hidden, Layer, Tree};

use super::shelf::Shelf;
use crate::backend::Guest;
use crate::sandbox::mask::masked;
use crate::sandbox::{Secret, secret};

/// Past this many layers of saves, the next one folds them into one.
const MAX_STACKED_LAYERS: usize = 32;
const CHUNK_BYTES: u64 = 1 << 20;
const ROOT: &str = "/";

/// Has the guest note the state of all files, which is what [`capture`] later compares with.
pub fn begin(guest: &Guest) -> Result<()> {
    guest.index(ROOT)
}

/// Makes an image of the sandbox's files, without its secrets. It started from `start`, which stands on `image`.
pub fn save(
    shelf: &Shelf,
    guest: &Guest,
    secrets: &[Secret],
    [image, start]: [&Digest; 2],
    has_workspace: bool,
) -> Result<Digest> {
    let mut layer = capture(shelf.context, guest)?;
    screen(&mut layer, secrets, |_| false)?;
    let mut below = shelf.get(start)?;
    if below.diff_ids().len() >= MAX_STACKED_LAYERS {
        (below, layer) = fold(shelf, shelf.get(image)?, below, layer)?;
    }
    Ok(shelf.stack(&below, &layer, has_workspace)?.id)
}

/// The layer that turns the files at [`begin`] into those of now.
pub fn capture(context: &Context, guest: &Guest) -> Result<Layer<File>> {
    let touched = guest.changes(ROOT)?;
    let is_whiteout = |path: &str| paths::ancestors(path).any(|above| Hidden::by(above).is_some());
    let changed = touched.files.iter().chain(&touched.folders);
    let (unnameable, changed): (Vec<&String>, Vec<&String>) = changed.partition(|path| is_whiteout(path));
    if let Some(path) = unnameable.iter().min() {
        let note = problem!(
            NotRestored: "file",
            "/{} is not in the snapshot: in a layer, a name that starts with `.wh.` deletes a file",
            printable(path)
        );
        context.note(note.hint(
            "all other files are saved, and the run's patch has this one too if it is in the workspace",
        ));
    }
    // The folders above go in too, or the engine would make them with modes of its own.
    let mut names: BTreeSet<&str> = changed.into_iter().flat_map(|path| paths::ancestors(path)).collect();
    names.extend(touched.removed.iter().flat_map(|path| paths::ancestors(path).skip(1)));
    names.remove("");
    let mut layer = guest.pack(ROOT, names, spool)?;
    layer.hidden =
        touched.removed.iter().map(|path| Hidden { path: path.clone(), with_itself: true }).collect();
    layer.hidden.sort_by(|one, other| one.path.cmp(&other.path));
    // A tree gives each further name of a file the content itself, so any of the names can be left out.
    layer.entries = Tree::default().with(&[layer.clone()])?.files.into_iter().collect();
    Ok(layer)
}

/// Leaves credential files out of a layer, and refuses it if what remains holds a secret.
pub fn screen(layer: &mut Layer<File>, secrets: &[Secret], is_left_out: impl Fn(&str) -> bool) -> Result<()> {
    let is_dropped = |(path, file): &mut (String, File)| {
        !file.is_folder() && (secret::is_credential(path) || is_left_out(path))
    };
    for (path, _) in layer.entries.extract_if(.., is_dropped) {
        terminal::progress("Leaving out", printable(&format!("/{}", masked(&path, secrets))));
    }
    let mut findings = Vec::new();
    for secret in secrets {
        let finder = Finder::new(secret.trimmed());
        for (path, file) in &layer.entries {
            if holds(path, file, &finder)? {
                let path = printable(&masked(path, secrets));
                findings.push(problem!(
                    SecretFound,
                    "nothing was saved: /{path} holds the value of `{}`",
                    secret.name
                ));
            }
        }
    }
    Exit::Refused.unless_empty(findings)
}

/// The layer and what it goes on: `start`, or, once that has too many layers, the `image` under all of them.
fn fold(
    shelf: &Shelf,
    image: EngineImage,
    start: EngineImage,
    layer: Layer<File>,
) -> Result<(EngineImage, Layer<File>)> {
    let own = image.diff_ids().len();
    if start.diff_ids().len() < own + MAX_STACKED_LAYERS {
        return Ok((start, layer));
    }
    let (mut layers, _) = shelf.open(&start)?.unpack(0, spool)?;
    layers.push(layer);
    let before = Tree::default().with(&layers[..own])?;
    Ok((image, tree::difference(&before, &before.with(&layers[own..])?)))
}

/// Whether the value is in the file's content, name, target or attributes.
fn holds(path: &str, file: &File, value: &Finder) -> io::Result<bool> {
    let attributes = file.facts.attributes.values().map(Vec::as_slice);
    let mut about = [path.as_bytes(), file.facts.link.as_bytes()].into_iter().chain(attributes);
    if about.any(|bytes| value.find(bytes).is_some()) {
        return Ok(true);
    }
    let mut content = file.content.open()?;
    let mut window = Vec::new();
    while (&mut content).take(CHUNK_BYTES).read_to_end(&mut window)? > 0 {
        if value.find(&window).is_some() {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(value.needle().len()));
    }
    Ok(false)
}

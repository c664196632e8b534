//! An overlay on disk: loading it, and summing the files that it names.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::{OnDisk, line_ends};
use crate::host::files::sha256_of;
use crate::host::{Root, mirror};
use crate::manifest::load::Surroundings;
use crate::manifest::overlay::{self, Content};
use crate::manifest::{Overlay, Role, load};
use crate::oci::sha256_hex;
use crate::support::{Exit, Result, Source};

/// Loads and validates an overlay. `source` is named relative to `root`.
pub fn load(root: &Root, source: &Arc<Source>) -> Result<Overlay> {
    let folder = root.join(&source.name).parent().unwrap_or(&root.0).to_owned();
    let around = OnDisk { root, context: folder.clone(), edited: None, family: None };
    let (entries, written) = load::load(&source.name, Role::Overlay, source, &around)?;
    // Even a harmless conversion would change the tag.
    let converted = line_ends::check(&entries, &folder, &folder)?;
    Exit::Invalid.unless_empty([converted.findings, converted.notes].concat())?;
    let sources = entries.manifest.files.iter().filter_map(|file| file.source.as_ref());
    let mut contents: BTreeMap<_, _> =
        sources.map(|source| Ok((source.clone(), content(&folder.join(source))?))).collect::<Result<_>>()?;
    for path in &entries.manifest.certificates {
        // As text, since the build undoes CRLF.
        contents.entry(path.clone()).or_insert(Content::File(sha256_hex(around.read(path)?.text.trim_end())));
    }
    Ok(Overlay { hash: overlay::hash(written, &contents), entries, folder })
}

fn content(path: &Path) -> Result<Content> {
    if !path.is_dir() {
        return Ok(Content::File(sha256_of(path)?));
    }
    let marks = mirror::marks(path, Path::new(""))?.into_iter();
    Ok(Content::Folder(marks.map(|(path, mark)| (path.to_string_lossy().into_owned(), mark)).collect()))
}

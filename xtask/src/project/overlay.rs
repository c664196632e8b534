//! An overlay on disk: loading it, and summing the files that it names.

use std::{collections::BTreeMap, os::unix::fs::PermissionsExt, path::Path, sync::Arc};

use super::{OnDisk, line_ends};
use crate::host::Root;
use crate::host::files::{self, sha256_of};
use crate::manifest::load::Surroundings;
use crate::manifest::overlay::{self, Content};
use crate::manifest::{Overlay, Role, load};
use crate::oci::sha256_hex;
use crate::support::{Exit, Result, Source};

/// `source` is named relative to `root`.
pub fn load(root: &Root, source: &Arc<Source>) -> Result<Overlay> {
    let folder = root.join(&source.name).parent().unwrap_or(&root.0).to_owned();
    let around = OnDisk { root, context: folder.clone(), edited: None };
    let (entries, written) = load::load(&source.name, Role::Overlay, source, &around)?;
    // Even a harmless conversion would change the tag.
    let converted = line_ends::check(&entries, &folder)?;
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
    let mut marks = BTreeMap::new();
    for entry in files::walk(path, |_| false)? {
        let mark = match entry.file_type() {
            kind if kind.is_symlink() => format!("->{}", fs_err::read_link(entry.path())?.display()),
            kind if !kind.is_file() => continue,
            _ if fs_err::metadata(entry.path())?.permissions().mode() & 0o111 != 0 => {
                format!("x{}", sha256_of(entry.path())?)
            }
            _ => sha256_of(entry.path())?,
        };
        marks.insert(
            entry.path().strip_prefix(path).unwrap_or(entry.path()).to_string_lossy().into_owned(),
            mark,
        );
    }
    Ok(Content::Folder(marks))
}

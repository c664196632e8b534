//! An overlay on disk: loading it, summing the files that it names, and gathering them for a build.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use walkdir::WalkDir;

use crate::diagnostic::Result;
use crate::host::files::Scratch;
use crate::manifest::load::{self, Role};
use crate::oci::Hashing;
use crate::plan::overlay::{self, Content, Overlay};
use crate::project::{Folder, OnDisk};
use crate::source::Source;

/// `source` is named relative to `root`.
pub fn load(root: &Folder, source: &Arc<Source>) -> Result<Overlay> {
    let folder = root.join(&source.name).parent().unwrap_or(&root.0).to_owned();
    let (entries, written) =
        load::load(&source.name, Role::Overlay, source, &OnDisk { root, context: folder.clone() })?;
    let sources = entries.manifest.files.iter().filter_map(|file| file.source.as_ref());
    let contents =
        sources.map(|source| Ok((source.clone(), content(&folder.join(source))?))).collect::<Result<_>>()?;
    Ok(Overlay { hash: overlay::hash(written, &contents), entries, folder })
}

/// A build context with only what the overlay names: its folder may hold anything, secrets included.
pub fn gather(overlay: &Overlay) -> Result<Scratch> {
    let (scratch, manifest) = (Scratch::new()?, &overlay.entries.manifest);
    let keyrings =
        manifest.apt_sources.iter().filter(|source| !source.keyring_is_url()).map(|source| &source.keyring);
    for source in manifest.files.iter().filter_map(|file| file.source.as_ref()).chain(keyrings) {
        crate::host::files::copy_tree(&overlay.folder.join(source), &scratch.path.join(source))?;
    }
    Ok(scratch)
}

fn content(path: &Path) -> Result<Content> {
    let sum = |file: &Path| {
        Ok::<_, std::io::Error>(Hashing::new(fs_err::File::open(file)?).drain()?.hex().to_owned())
    };
    if !path.is_dir() {
        return Ok(Content::File(sum(path)?));
    }
    let mut marks = BTreeMap::new();
    for entry in WalkDir::new(path).min_depth(1) {
        let entry = entry.map_err(std::io::Error::from)?;
        let mark = match entry.file_type() {
            kind if kind.is_symlink() => format!("->{}", fs_err::read_link(entry.path())?.display()),
            kind if !kind.is_file() => continue,
            _ if fs_err::metadata(entry.path())?.permissions().mode() & 0o111 != 0 => {
                format!("x{}", sum(entry.path())?)
            }
            _ => sum(entry.path())?,
        };
        marks.insert(
            entry.path().strip_prefix(path).unwrap_or(entry.path()).to_string_lossy().into_owned(),
            mark,
        );
    }
    Ok(Content::Folder(marks))
}

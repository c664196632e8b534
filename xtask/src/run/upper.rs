//! What a stopped container changed, read from the folder in which an overlay driver keeps it.
//! The engine's own `commit`, `diff` and `save` all take time by the size of the image.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::{io, path::Path};

use rustix::fs::{lgetxattr, llistxattr, major, minor};
use tar::EntryType;

use crate::host::files;
use crate::oci::tree::{Content, File};
use crate::oci::{Facts, Hidden, Layer, paths};
use crate::support::Result;

/// The kernel's limit on a list of attributes, and on each.
const MAX_ATTRIBUTE_BYTES: usize = 1 << 16;
/// With one of these attributes, part of a file is somewhere that only the driver knows.
const INDIRECT: [&str; 3] = ["overlay.redirect", "overlay.metacopy", "override_stat"];

/// `None` where the folder is out of this user's reach, or does not tell the whole change.
pub fn read(upper: &Path) -> Result<Option<Layer<File>>> {
    // Under another owner, the engine has shifted every uid.
    if !rustix::process::geteuid().is_root() || !upper.metadata().is_ok_and(|about| about.uid() == 0) {
        return Ok(None);
    }
    let (mut entries, mut hidden, mut contents) = (Vec::new(), BTreeSet::new(), HashMap::new());
    let mut buffer = vec![0; MAX_ATTRIBUTE_BYTES];
    for entry in files::walk(upper, |_| false)?.into_iter().skip(1) {
        let (source, about) = (entry.path().to_owned(), fs_err::symlink_metadata(entry.path())?);
        let path =
            paths::clean(&paths::decode(&source.as_os_str().as_encoded_bytes()[upper.as_os_str().len()..]));
        let mut attributes = attributes(&source, &mut buffer)?;
        let has = |ending: &str| attributes.keys().any(|name| name.ends_with(ending));
        if INDIRECT.into_iter().any(has) {
            return Ok(None);
        } else if let Some(whiteout) = Hidden::by(&path) {
            hidden.insert((whiteout.path, whiteout.with_itself));
        } else if about.file_type().is_char_device() && about.rdev() == 0 {
            hidden.insert((path, true));
        } else if !about.file_type().is_socket() {
            hidden.extend((has("overlay.opaque") || has("overlayfs.opaque")).then(|| (path.clone(), false)));
            attributes.retain(|name, _| name.ends_with("security.capability"));
            let mut header = tar::Header::new_gnu();
            header.set_metadata(&about);
            let mut facts =
                Facts::new(header.entry_type(), about.mode(), (about.uid().into(), about.gid().into()));
            (facts.attributes, facts.device, facts.size) =
                (attributes, (major(about.rdev()), minor(about.rdev())), header.size()?);
            let content = match facts.kind {
                EntryType::Regular => contents
                    .entry(about.ino())
                    .or_insert_with(|| Content::new(move || fs_err::File::open(&source)))
                    .clone(),
                EntryType::Symlink => {
                    facts.link = paths::decode(fs_err::read_link(source)?.as_os_str().as_encoded_bytes());
                    Content::of(Vec::new())
                }
                _ => Content::of(Vec::new()),
            };
            entries.push((path, File { facts, mtime: about.mtime().max(0) as u64, content }));
        }
    }
    let hidden = hidden.into_iter().map(|(path, with_itself)| Hidden { path, with_itself });
    Ok(Some(Layer::new(entries, hidden.collect())))
}

/// Named as a tar names them.
fn attributes(path: &Path, buffer: &mut [u8]) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let length = llistxattr(path, &mut *buffer)?;
    let names = buffer[..length].to_vec();
    let read_one = |name: &[u8]| {
        let length = lgetxattr(path, name, &mut *buffer)?;
        Ok((format!("SCHILY.xattr.{}", paths::decode(name)), buffer[..length].to_vec()))
    };
    names.split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(read_one).collect()
}

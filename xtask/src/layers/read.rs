//! Laying a layer over a tree.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read, Seek, Write};
use std::ops::Bound;

use tar::EntryType;

use super::{Facts, Node, Tree, parent};
use crate::diagnostic::Result;
use crate::inventory::scan::damaged;
use crate::oci::Hashing;
use crate::oci::document::corrupt;
use crate::paths::{OPAQUE, WHITEOUT};

impl Tree {
    /// Contents are appended to `spool`. Gives the bytes of the files in the layer.
    pub fn apply(&mut self, layer: impl Read, spool: &mut (impl Write + Seek)) -> Result<u64> {
        let mut archive = tar::Archive::new(layer);
        let (mut added, mut hidden, mut bytes) = (BTreeMap::<Vec<u8>, Node>::new(), Vec::new(), 0);
        let mut inode = self.0.values().map(|node| node.inode).max().unwrap_or(0);
        let mut offset = spool.seek(io::SeekFrom::End(0))?;
        for entry in archive.entries().map_err(damaged)? {
            let mut entry = entry.map_err(damaged)?;
            let (path, kind) = (clean(&entry.path_bytes()), entry.header().entry_type());
            let (folder, name) = path.split_at(parent(&path).map_or(0, |folder| folder.len() + 1));
            let link = entry.link_name_bytes().unwrap_or_default().into_owned();
            if let Some(gone) = name.strip_prefix(WHITEOUT.as_bytes()) {
                hidden.push(if name == OPAQUE.as_bytes() {
                    (clean(folder), false)
                } else {
                    ([folder, gone].concat(), true)
                });
            } else if kind == EntryType::Link {
                let target = added.get(&clean(&link)).or(self.0.get(&clean(&link))).cloned();
                added.insert(
                    path,
                    target.ok_or_else(|| corrupt("a layer has a hard link to nothing".into()))?,
                );
            } else if !path.is_empty() && kind != EntryType::XGlobalHeader {
                let (mut facts, mtime) =
                    (facts_of(&mut entry, link).map_err(damaged)?, entry.header().mtime().unwrap_or(0));
                let mut content = Hashing::new(&mut *spool);
                facts.size = io::copy(&mut entry, &mut content).map_err(damaged)?;
                facts.content = (facts.kind == EntryType::Regular).then(|| content.digest());
                inode += 1;
                let node = Node { facts, mtime, offset, inode };
                (offset, bytes) = (offset + node.facts.size, bytes + node.facts.size);
                added.insert(path, node);
            }
        }
        // To the very end, where the digest of the blob is checked.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(damaged)?;

        hidden.extend(
            added.iter().filter(|(_, node)| !node.facts.kind.is_dir()).map(|(path, _)| (path.clone(), true)),
        );
        for (path, with_itself) in hidden {
            let below = match &path[..] {
                [] => (Bound::Unbounded, Bound::Unbounded),
                _ => {
                    (Bound::Included([&path[..], b"/"].concat()), Bound::Excluded([&path[..], b"0"].concat()))
                }
            };
            self.0.extract_if(below, |_, _| true).for_each(drop);
            if with_itself {
                self.0.remove(&path);
            }
        }
        self.0.extend(added);
        self.count_links();
        Ok(bytes)
    }

    pub(super) fn count_links(&mut self) {
        let mut names: HashMap<u64, Vec<Vec<u8>>> = HashMap::new();
        self.0.iter().for_each(|(path, node)| names.entry(node.inode).or_default().push(path.clone()));
        for node in self.0.values_mut() {
            node.facts.names =
                names.get(&node.inode).filter(|names| names.len() > 1).cloned().unwrap_or_default();
        }
    }
}

fn facts_of(entry: &mut tar::Entry<impl Read>, link: Vec<u8>) -> io::Result<Facts> {
    let mut attributes = BTreeMap::new();
    for extension in entry.pax_extensions()?.into_iter().flatten().flatten() {
        // Those of the overlay driver say how the engine stored the layer, not what is in it.
        let key = extension.key().unwrap_or_default();
        if key.starts_with("SCHILY.xattr.") && !key.contains("overlay") {
            attributes.insert(key.to_owned(), extension.value_bytes().to_vec());
        }
    }
    let header = entry.header();
    let kind = match header.entry_type() {
        EntryType::Continuous | EntryType::GNUSparse => EntryType::Regular,
        kind => kind,
    };
    let is_device = kind.is_character_special() || kind.is_block_special();
    let device = if is_device {
        (header.device_major()?.unwrap_or(0), header.device_minor()?.unwrap_or(0))
    } else {
        (0, 0)
    };
    let (mode, owner) = (header.mode()? & 0o7777, (header.uid().unwrap_or(0), header.gid().unwrap_or(0)));
    Ok(Facts { kind, mode, owner, link, device, attributes, size: 0, content: None, names: Vec::new() })
}

fn clean(path: &[u8]) -> Vec<u8> {
    path.split(|byte| *byte == b'/')
        .filter(|part| !matches!(*part, b"" | b"." | b".."))
        .collect::<Vec<_>>()
        .join(&b'/')
}

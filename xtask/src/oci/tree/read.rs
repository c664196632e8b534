//! Laying a layer over a tree.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read, Seek, Write};
use std::ops::Bound;

use tar::EntryType;

use super::{Facts, Names, Node, Tree};
use crate::oci::document::corrupt;
use crate::oci::layer::{damaged, for_each_entry};
use crate::oci::paths::{Hidden, clean, hidden_by};
use crate::oci::{Digest, Hashing};
use crate::support::diagnostic::Result;

impl Tree {
    /// Contents are appended to `spool`. Gives the bytes of the files in the layer.
    pub fn apply(&mut self, layer: impl Read, spool: &mut (impl Write + Seek)) -> Result<u64> {
        let (mut added, mut hidden, mut bytes) = (BTreeMap::<Vec<u8>, Node>::new(), Vec::new(), 0);
        let mut inode = self.0.values().map(|node| node.inode).max().unwrap_or(0);
        let mut offset = spool.seek(io::SeekFrom::End(0))?;
        for_each_entry(layer, |entry| {
            let (path, kind) = (clean(&entry.path_bytes()), entry.header().entry_type());
            let link = entry.link_name_bytes().unwrap_or_default().into_owned();
            if let Some(marked) = hidden_by(&path) {
                hidden.push(marked);
            } else if kind == EntryType::Link {
                let target = added.get(&clean(&link)).or(self.0.get(&clean(&link))).cloned();
                added.insert(
                    path,
                    target.ok_or_else(|| corrupt("a layer has a hard link to nothing".into()))?,
                );
            } else if !path.is_empty() {
                let (mut facts, mtime) =
                    (facts_of(entry, link).map_err(damaged)?, entry.header().mtime().unwrap_or(0));
                let mut content = Hashing::new(&mut *spool);
                facts.size = io::copy(entry, &mut content).map_err(damaged)?;
                facts.content = (facts.kind == EntryType::Regular).then(|| content.digest());
                inode += 1;
                let node = Node { facts, mtime, offset, inode };
                (offset, bytes) = (offset + node.facts.size, bytes + node.facts.size);
                added.insert(path, node);
            }
            Ok(())
        })?;

        let replaced = added.iter().filter(|(_, node)| !node.facts.kind.is_dir());
        hidden.extend(replaced.map(|(path, _)| Hidden { path: path.clone(), with_itself: true }));
        for Hidden { path, with_itself } in hidden {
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
        let mut paths: HashMap<u64, Vec<&[u8]>> = HashMap::new();
        self.0.iter().for_each(|(path, node)| paths.entry(node.inode).or_default().push(path));
        let linked = paths.into_iter().filter(|(_, paths)| paths.len() > 1);
        let names: HashMap<u64, Names> = linked
            .map(|(inode, paths)| {
                (inode, Names { first: paths[0].to_vec(), all: Digest::of(paths.join(&0)) })
            })
            .collect();
        self.0.values_mut().for_each(|node| node.facts.names = names.get(&node.inode).cloned());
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
    Ok(Facts { kind, mode, owner, link, device, attributes, size: 0, content: None, names: None })
}

//! Files with all that a layer says of them: read from a layer, and written to one.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::io::{self, Cursor, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use sandcast_core::oci::document::corrupt;
use sandcast_core::oci::{Digest, paths};
use sandcast_core::support::Result;
use tar::EntryType;

use super::Node;
use crate::layer::Hashing;
use crate::layer::entries::damaged;
use crate::layer::{Layer, Tree};

/// 2020-01-01, the time of everything that sandcast builds. It never changes, so that a file that
/// is the same in two releases is the same in every byte.
pub const EPOCH: u64 = 1_577_836_800;

/// One entry of a layer, with its content.
#[derive(Clone)]
pub struct File {
    pub facts: Facts,
    pub mtime: u64,
    pub content: Content,
}

/// All that a layer says about a file, except its time.
#[derive(Debug, Clone, PartialEq)]
pub struct Facts {
    pub kind: EntryType,
    pub mode: u32,
    pub owner: (u64, u64),
    pub link: String,
    pub device: (u32, u32),
    pub attributes: BTreeMap<String, Vec<u8>>,
    pub size: u64,
    pub digest: Option<Digest>,
    /// For a file with hard links, a sum of all its names.
    pub names: Option<Digest>,
}

/// A way to open a file's bytes, wherever they are kept. The names of one file share it.
#[derive(Clone)]
pub struct Content(Arc<dyn Fn() -> io::Result<Box<dyn Read>> + Send + Sync>);

impl Content {
    /// Content that `open` gives each time that it is read.
    pub fn new<R: Read + 'static>(open: impl Fn() -> io::Result<R> + Send + Sync + 'static) -> Self {
        Self(Arc::new(move || Ok(Box::new(open()?))))
    }

    /// Content of these bytes.
    pub fn of(bytes: Vec<u8>) -> Self {
        Self::new(move || Ok(Cursor::new(bytes.clone())))
    }

    /// Keeps content in memory. It is for [`Layer::of_files`], where the layer is small.
    pub fn in_memory(content: &mut dyn Read) -> io::Result<Self> {
        let mut bytes = Vec::new();
        content.read_to_end(&mut bytes).map(|_| Self::of(bytes))
    }

    /// Reads the content from its start.
    pub fn open(&self) -> io::Result<Box<dyn Read>> {
        self.0()
    }

    fn inode(&self) -> *const () {
        Arc::as_ptr(&self.0).cast()
    }
}

impl Facts {
    /// The facts of an empty file with no link, device or attribute.
    pub fn new(kind: EntryType, mode: u32, owner: (u64, u64)) -> Self {
        let (link, device, attributes, size, digest, names) = Default::default();
        Self { kind, mode: mode & 0o7777, owner, link, device, attributes, size, digest, names }
    }

    /// Reads the facts in an entry's headers.
    pub fn of(entry: &mut tar::Entry<impl Read>) -> io::Result<Self> {
        let header = entry.header();
        let kind = match header.entry_type() {
            EntryType::Continuous | EntryType::GNUSparse => EntryType::Regular,
            kind => kind,
        };
        let mut facts =
            Self::new(kind, header.mode()?, (header.uid().unwrap_or(0), header.gid().unwrap_or(0)));
        if kind.is_character_special() || kind.is_block_special() {
            facts.device = (header.device_major()?.unwrap_or(0), header.device_minor()?.unwrap_or(0));
        }
        facts.link = paths::decode(&entry.link_name_bytes().unwrap_or_default());
        for extension in entry.pax_extensions()?.into_iter().flatten().flatten() {
            // Those of the overlay driver say how the engine stored the layer, not what is in it.
            let key = extension.key().unwrap_or_default();
            if key.starts_with("SCHILY.xattr.") && !key.contains("overlay") {
                facts.attributes.insert(key.to_owned(), extension.value_bytes().to_vec());
            }
        }
        Ok(facts)
    }

    /// A tar header with these facts, and no path yet.
    pub fn header(&self, mtime: u64) -> tar::Header {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(self.kind);
        header.set_mode(self.mode);
        header.set_uid(self.owner.0);
        header.set_gid(self.owner.1);
        header.set_mtime(mtime);
        header.set_size(self.size);
        header
    }
}

impl Layer<File> {
    /// Reads a layer with its files. `keep` reads each file's content, and says where it can be had again.
    pub fn of_files(
        tar: impl Read,
        mut keep: impl FnMut(&mut dyn Read) -> io::Result<Content>,
    ) -> Result<Self> {
        Self::read(tar, |_, entry| {
            let mut facts = Facts::of(entry).map_err(damaged)?;
            let mtime = entry.header().mtime().unwrap_or(0);
            let mut hashed = Hashing::new(entry);
            let content = keep(&mut hashed)?;
            (facts.size, facts.digest) = (hashed.bytes, facts.kind.is_file().then(|| hashed.digest()));
            Ok(File { facts, mtime, content })
        })
    }

    /// The same files with these ones together, right after the folders.
    pub fn with_first(mut self, first: &[String]) -> Self {
        let places: HashMap<&String, usize> = first.iter().zip(0..).collect();
        self.entries.sort_by_cached_key(|(path, file)| {
            if file.is_folder() { None } else { Some(places.get(path).copied().unwrap_or(usize::MAX)) }
        });
        self
    }

    /// Writes the layer as a tar, with its whiteouts.
    pub fn write(&self, tar: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(tar);
        let mut first_names = HashMap::new();
        let name = |path: &str| OsString::from_vec(paths::encode(path));
        for (path, File { facts, mtime, content }) in &self.entries {
            let mut header = facts.header(*mtime);
            let mut link = paths::encode(&facts.link);
            let first_name = *first_names.entry(content.inode()).or_insert(path);
            if first_name != path {
                link = paths::encode(first_name);
                header.set_entry_type(EntryType::Link);
                header.set_size(0);
            }
            header.set_device_major(facts.device.0)?;
            header.set_device_minor(facts.device.1)?;
            // As an extension a link's target is kept to the byte, however long or odd it is.
            let is_long = !link.is_empty() && header.set_link_name_literal(&link).is_err();
            let attributes = facts.attributes.iter().map(|(key, value)| (key.as_str(), &value[..]));
            archive.append_pax_extensions(attributes.chain(is_long.then_some(("linkpath", &link[..]))))?;
            let content = content.open()?.take(header.size()?);
            archive.append_data(&mut header, name(path), content)?;
        }
        for hidden in &self.hidden {
            let mut header = Facts::new(EntryType::Regular, 0, (0, 0)).header(EPOCH);
            archive.append_data(&mut header, name(&hidden.whiteout()), io::empty())?;
        }
        archive.into_inner()?.flush()
    }
}

impl Tree<File> {
    /// A copy of this tree with more layers on it.
    pub fn with(&self, layers: &[Layer<File>]) -> Result<Self> {
        let mut tree = self.clone();
        for layer in layers {
            tree.apply(layer.clone(), |tree, _, file| match file.facts.kind {
                EntryType::Link => tree.get(&file.facts.link).cloned().unwrap_or(file),
                _ => file,
            });
        }
        if let Some((path, _)) = tree.files.iter().find(|(_, file)| file.facts.kind.is_hard_link()) {
            return Err(corrupt(format!("/{path} is a hard link to nothing")));
        }
        tree.count_links();
        Ok(tree)
    }

    /// Notes in each file that has hard links which names it has.
    pub fn count_links(&mut self) {
        let mut names: HashMap<_, Vec<&str>> = HashMap::new();
        self.files.iter().for_each(|(path, file)| names.entry(file.content.inode()).or_default().push(path));
        let linked = names.into_iter().filter(|(_, paths)| paths.len() > 1);
        let sums: HashMap<_, _> =
            linked.map(|(inode, paths)| (inode, Digest::of(paths.join("\0")))).collect();
        self.files.values_mut().for_each(|file| file.facts.names = sums.get(&file.content.inode()).cloned());
    }
}

impl Node for File {
    fn is_folder(&self) -> bool {
        self.facts.kind.is_dir()
    }

    fn symlink(&self) -> Option<&str> {
        if self.facts.kind.is_symlink() { Some(&self.facts.link) } else { None }
    }
}

impl PartialEq for File {
    fn eq(&self, other: &Self) -> bool {
        (&self.facts, self.mtime) == (&other.facts, other.mtime)
    }
}

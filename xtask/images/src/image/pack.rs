//! Compressing layers, and making an [`Artifact`] of them.

use std::collections::HashMap;
use std::fs::FileTimes;
use std::io::{self, BufWriter, Cursor, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use sandcast_core::host::{Home, Scratch, cache, files, parallel, terminal};
use sandcast_core::manifest::LayerFormat;
use sandcast_core::oci::document::{CONFIG, GZIP_LAYER, corrupt};
use sandcast_core::oci::{Descriptor, Digest, ImageManifest, RawManifest};
use sandcast_core::support::units::count;
use sandcast_core::support::{Result, json, problem};

use super::registry::Repository;
use super::{Artifact, Blob, Blobs, Image, Packing, Place, Stored, encode, formats, load};
use crate::engine::{Engine, EngineImage};
use crate::layer::Hashing;
use crate::layer::tree::File;
use crate::layer::{Layer, soci};

const EMPTY: &str = "application/vnd.oci.empty.v1+json";
/// A blob that was used this lately may be part of a release that is not pushed yet.
const IN_USE: Duration = Duration::from_secs(3600);

/// Collects the blobs of one image, in a folder that also notes which layer became which.
#[derive(Clone)]
pub struct Packer {
    packing: Packing,
    folder: PathBuf,
    /// By format and diff id, what is encoded already, each with the store that has it. For SOCI that is the table.
    borrowed: HashMap<(LayerFormat, Digest), (Descriptor, Arc<dyn Blobs>)>,
    documents: HashMap<Digest, Vec<u8>>,
    _scratch: Option<Arc<Scratch>>,
}

impl Packer {
    /// A packer whose blobs are deleted with its last clone.
    pub fn temporary(level: u32) -> Result<Self> {
        let scratch = Arc::new(Scratch::new()?);
        Ok(Self {
            _scratch: Some(scratch.clone()),
            ..Self::in_folder(scratch.path.clone(), Packing::plain(level))
        })
    }

    /// A packer whose blobs stay in the cache for later calls.
    pub fn cached(home: &Home, packing: Packing) -> Result<Self> {
        let packer = Self::in_folder(home.cache("blobs")?, packing);
        fs_err::create_dir_all(&packer.folder)?;
        Ok(packer)
    }

    fn in_folder(folder: PathBuf, packing: Packing) -> Self {
        Self { packing, folder, borrowed: HashMap::new(), documents: HashMap::new(), _scratch: None }
    }

    /// Takes the layers of an image in a registry as they are, so that they need not be sent again.
    /// A lazy image can take only those that have a table.
    pub fn reuse(&mut self, image: &Image) -> Result<()> {
        let Place::Stored(stored) = &image.place else { return Ok(()) };
        let mut others = formats::layers_of(image, stored)?;
        if self.packing.hot.is_none() || others.contains_key(&LayerFormat::Soci) {
            others.insert(LayerFormat::Gzip, stored.layers.clone());
        }
        for (format, layers) in others {
            // An archive does not say how its layers are compressed.
            for (diff_id, layer) in
                image.diff_ids().iter().zip(layers).filter(|(_, layer)| !layer.media_type.is_empty())
            {
                // Docker's name for a gzip layer is not valid in an OCI manifest.
                let media_type =
                    if layer.media_type.ends_with("gzip") { GZIP_LAYER.to_owned() } else { layer.media_type };
                self.borrowed.insert(
                    (format, diff_id.clone()),
                    (Descriptor { media_type, ..layer }, stored.store.clone()),
                );
            }
        }
        Ok(())
    }

    /// Downloads the layers that it has reused, so that reading them again costs nothing.
    pub fn fetch(&mut self) -> Result<()> {
        let local = Arc::new(Self::temporary(0)?);
        for (layer, store) in self.borrowed.values_mut() {
            let mut file = fs_err::File::create(local.folder.join(layer.digest.hex()))?;
            io::copy(&mut store.blob(layer)?, &mut file)?;
            *store = local.clone();
        }
        Ok(())
    }

    /// The gzip blob of a layer, if it has that and any table that goes with it.
    pub fn find(&self, diff_id: &Digest) -> Option<Descriptor> {
        let has_table = self.packing.hot.is_none() || self.find_as(LayerFormat::Soci, diff_id).is_some();
        self.find_as(LayerFormat::Gzip, diff_id).filter(|_| has_table)
    }

    fn find_as(&self, format: LayerFormat, diff_id: &Digest) -> Option<Descriptor> {
        if let Some((layer, _)) = self.borrowed.get(&(format, diff_id.clone())) {
            return Some(layer.clone());
        }
        let note = self.note_of(format, diff_id).metadata().ok()?;
        let layer: Descriptor =
            serde_json::from_slice(&std::fs::read(self.note_of(format, diff_id)).ok()?).ok()?;
        let blob = std::fs::File::open(self.folder.join(layer.digest.hex())).ok()?;
        let about = blob.metadata().ok()?;
        // One that was written to since it was noted is made again.
        let is_sound = about.len() == layer.size && about.modified().ok()? <= note.modified().ok()?;
        let _ = blob.set_times(FileTimes::new().set_accessed(SystemTime::now()));
        if is_sound { Some(layer) } else { None }
    }

    /// Compresses those of an image's layers that it lacks. Gives the image's config if that took reading it.
    pub fn add_layers_of(&self, image: &Image) -> Result<Option<Vec<u8>>> {
        let lacking: Vec<&Digest> = image.diff_ids().iter().filter(|id| self.find(id).is_none()).collect();
        if lacking.is_empty() {
            return Ok(None);
        }
        terminal::progress("Compressing", &image.name);
        let pass = image.read_layers(&lacking, |tar| self.compress(tar))?;
        pass.layers.iter().try_for_each(|(diff_id, layer)| self.note(diff_id, layer))?;
        Ok(Some(pass.raw_config))
    }

    /// Writes, hashes and compresses a layer in one pass, in which `also` reads it too. An empty one has no diff id.
    pub fn add_layer<T: Send>(
        &self,
        layer: &Layer<File>,
        also: impl FnOnce(&mut dyn Read) -> Result<T> + Send,
    ) -> Result<Option<(Digest, T)>> {
        if layer.entries.is_empty() && layer.hidden.is_empty() {
            return Ok(None);
        }
        let in_order = self.packing.hot.as_ref().map(|hot| layer.clone().with_first(hot));
        let layer = in_order.as_ref().unwrap_or(layer);
        let read = |tar: &mut io::PipeReader| {
            let mut hashed = Hashing::new(tar);
            let (blob, made) = parallel::tee(&mut hashed, |tar| self.compress(tar), also)?;
            Ok((hashed.digest(), blob, made))
        };
        let ((), (diff_id, blob, made)) = parallel::pipe(|tar| Ok(layer.write(tar)?), read)?;
        self.note(&diff_id, &blob).map(|()| Some((diff_id, made)))
    }

    /// Packs an image as it is.
    pub fn pack(&self, image: &Image) -> Result<Artifact> {
        let raw_config = match self.add_layers_of(image)? {
            Some(raw_config) => raw_config,
            None => image.read_layers(&[], |_| Ok(()))?.raw_config,
        };
        self.finish(&raw_config, image.diff_ids())
    }

    /// An image of the engine's with its config as sandcast writes it. It must have all the layers.
    pub fn artifact(&self, image: &EngineImage) -> Result<Artifact> {
        self.finish(&image.normalized_config(image.diff_ids()), image.diff_ids())
    }

    /// The image of this config, all of whose layers it has.
    pub fn finish(&self, raw_config: &[u8], diff_ids: &[Digest]) -> Result<Artifact> {
        let manifest = ImageManifest::image(
            Descriptor::of(CONFIG, raw_config),
            self.blobs_of(LayerFormat::Gzip, diff_ids)?,
        );
        Ok(self.clone().seal(manifest, &[raw_config]))
    }

    /// Has the engine hold the image of this config under a tag. Its first layers are those of `below`.
    pub fn load(
        &self,
        engine: &Engine,
        below: &Image,
        raw_config: Vec<u8>,
        diff_ids: &[Digest],
        tag: Option<&str>,
    ) -> Result<EngineImage> {
        let held = if engine.is_classic() {
            below.diff_ids().len()
        } else {
            self.add_layers_of(below).map(|_| 0)?
        };
        let stored = Stored {
            store: Arc::new(self.clone()),
            raw_config,
            layers: self.blobs_of(LayerFormat::Gzip, &diff_ids[held..])?,
            siblings: Vec::new(),
        };
        load::load(engine, &stored, held, tag)
    }

    fn blobs_of(&self, format: LayerFormat, diff_ids: &[Digest]) -> Result<Vec<Descriptor>> {
        let gone = |id| problem!(Io, "the layer {id} has left the cache").hint("run this again");
        diff_ids.iter().map(|id| self.find_as(format, id).ok_or_else(|| gone(id).outside())).collect()
    }

    /// An image's layers in a format, made here if it lacks them.
    pub(super) fn layers_as(&self, format: LayerFormat, image: &Image) -> Result<Vec<Descriptor>> {
        let lacking = Vec::from_iter(image.diff_ids().iter().filter(|id| self.find_as(format, id).is_none()));
        let (media_type, encode): (_, encode::Encoder) = match format {
            LayerFormat::Zstd if !lacking.is_empty() => (formats::ZSTD_LAYER, encode::zstd),
            LayerFormat::Erofs if !lacking.is_empty() => (formats::EROFS_LAYER, encode::erofs),
            _ => return self.blobs_of(format, image.diff_ids()),
        };
        terminal::progress("Encoding", format!("{} as {}", count(lacking.len(), "layer"), format.name()));
        let pass = image.read_layers(&lacking, |tar| {
            let (file, _remove) = files::stage(&self.folder.join("blob"))?;
            encode(tar, file.path())?;
            let mut made = Hashing::new(fs_err::File::open(file.path())?);
            let layer = Descriptor::new(media_type, made.drain()?, made.bytes);
            Ok(fs_err::rename(file.path(), self.folder.join(layer.digest.hex()))
                .map(|()| vec![(format, layer)])?)
        })?;
        pass.layers.iter().try_for_each(|(diff_id, made)| self.note(diff_id, made))?;
        self.blobs_of(format, image.diff_ids())
    }

    fn compress(&self, tar: &mut dyn Read) -> Result<Vec<(LayerFormat, Descriptor)>> {
        let (file, _remove) = files::stage(&self.folder.join("blob"))?;
        let mut packed = Hashing::new(BufWriter::new(file.as_file()));
        let table = self.packing.gzip(tar, &mut packed)?;
        packed.flush()?;
        let mut made = vec![(LayerFormat::Gzip, Descriptor::new(GZIP_LAYER, packed.digest(), packed.bytes))];
        fs_err::rename(file.path(), self.folder.join(packed.digest().hex()))?;
        if let Some(table) = table {
            let blob = Descriptor::of("application/octet-stream", &table);
            files::write(&self.folder.join(blob.digest.hex()), table)?;
            made.push((LayerFormat::Soci, blob));
        }
        Ok(made)
    }

    /// Deletes the blobs that were used longest ago, down to the cache's size. Other calls may be changing the cache
    /// too, so it takes what it can.
    pub fn make_room(&self) -> Result<()> {
        for blob in cache::surplus(cache::files_in(&self.folder)?, cache::size()?) {
            if blob.used.elapsed().is_ok_and(|idle| idle > IN_USE) {
                let _ = std::fs::remove_file(blob.what);
            }
        }
        Ok(())
    }

    fn note(&self, diff_id: &Digest, made: &[(LayerFormat, Descriptor)]) -> Result<()> {
        made.iter()
            .try_for_each(|(format, blob)| files::write(&self.note_of(*format, diff_id), json::compact(blob)))
    }

    fn note_of(&self, format: LayerFormat, diff_id: &Digest) -> PathBuf {
        let way = match (format, &self.packing.hot) {
            (LayerFormat::Gzip, None) => self.packing.level.to_string(),
            (LayerFormat::Gzip | LayerFormat::Soci, hot) => {
                let hot = Digest::of(json::compact(&(soci::TABLE_VERSION, hot)));
                format!("{}-{}-{}", self.packing.level, format.name(), hot.short())
            }
            _ => format.name(),
        };
        self.folder.join(format!("{}-{way}.json", diff_id.hex()))
    }

    pub(super) fn seal(mut self, manifest: ImageManifest, documents: &[&[u8]]) -> Artifact {
        self.documents.extend(documents.iter().map(|bytes| (Digest::of(bytes), bytes.to_vec())));
        let manifest = manifest.seal();
        self.documents.insert(manifest.digest.clone(), manifest.bytes.clone());
        Artifact::new(self, manifest)
    }
}

impl Blobs for Packer {
    fn repository_of(&self, blob: &Digest) -> Option<Repository> {
        self.borrowed.values().find(|(layer, _)| layer.digest == *blob)?.1.repository_of(blob)
    }

    fn manifest(&self, digest: &Digest) -> Result<RawManifest> {
        RawManifest::parse(
            self.documents
                .get(digest)
                .ok_or_else(|| corrupt(format!("the packed image has no manifest {digest}")))?
                .clone(),
        )
    }

    fn blob(&self, blob: &Descriptor) -> Result<Blob> {
        self.blob_from(blob, 0)
    }

    fn blob_from(&self, blob: &Descriptor, offset: u64) -> Result<Blob> {
        fn from(mut content: impl Read + Seek + Send + 'static, offset: u64) -> Result<Blob> {
            content.seek(SeekFrom::Start(offset))?;
            Ok(Box::new(content))
        }
        let lender = self.borrowed.values().find(|(layer, _)| layer.digest == blob.digest);
        match (self.documents.get(&blob.digest), lender) {
            (Some(bytes), _) => from(Cursor::new(bytes.clone()), offset),
            (_, Some((_, store))) => store.blob_from(blob, offset),
            _ => from(fs_err::File::open(self.folder.join(blob.digest.hex()))?, offset),
        }
    }
}

/// A document about `subject`, as an OCI referrer.
pub fn referrer(subject: &RawManifest, media_type: &str, document: &str) -> Artifact {
    let config = Descriptor::of(EMPTY, b"{}");
    let content = Descriptor::of(media_type, document.as_bytes());
    let artifact_type = Some(media_type.to_owned());
    let subject = Some(subject.descriptor());
    let manifest = ImageManifest { artifact_type, subject, ..ImageManifest::image(config, vec![content]) };
    Packer::in_folder(PathBuf::new(), Packing::plain(0)).seal(manifest, &[b"{}", document.as_bytes()])
}

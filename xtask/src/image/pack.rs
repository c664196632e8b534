//! Making a [`Parcel`] of what is not in a registry yet.

use std::collections::HashMap;
use std::io::{BufWriter, Read, Write};
use std::sync::Arc;

use super::artifact::Parcel;
use super::{Blob, Blobs, Image, Place, Stored, decompressed, gzip};
use crate::host::files::Scratch;
use crate::host::terminal;
use crate::oci::document::{CONFIG, GZIP_LAYER, corrupt};
use crate::oci::{Descriptor, Digest, Hashing, ImageManifest, RawManifest};
use crate::support::diagnostic::Result;

const EMPTY: &str = "application/vnd.oci.empty.v1+json";

/// Collects the blobs of one image.
pub struct Packer {
    level: u32,
    scratch: Scratch,
    /// Blobs that are compressed already, each with the store that has it.
    borrowed: HashMap<Digest, Arc<dyn Blobs>>,
    /// What each layer became, by the digest of its content.
    layers: HashMap<Digest, Descriptor>,
}

impl Packer {
    pub fn new(level: u32) -> Result<Self> {
        Ok(Self { level, scratch: Scratch::new()?, borrowed: HashMap::new(), layers: HashMap::new() })
    }

    /// Takes the layers of an image in a registry as they are, so that they need not be sent again.
    pub fn reuse(&mut self, image: &Image) {
        let Place::Stored(stored) = &image.place else { return };
        for (diff_id, layer) in image.config.rootfs.diff_ids.iter().zip(&stored.layers) {
            // Docker's name for a gzip layer is not valid in an OCI manifest.
            let media_type = if layer.media_type.ends_with("gzip") { GZIP_LAYER } else { &layer.media_type };
            self.borrowed.insert(layer.digest.clone(), stored.store.clone());
            self.layers
                .insert(diff_id.clone(), Descriptor { media_type: media_type.to_owned(), ..layer.clone() });
        }
    }

    /// Copies an image's gzip layers here as they are, so that reading them again costs nothing.
    pub fn fetch_gzip_layers(&mut self, image: &Image) -> Result<()> {
        let Place::Stored(stored) = &image.place else { return Ok(()) };
        for (diff_id, layer) in image
            .config
            .rootfs
            .diff_ids
            .iter()
            .zip(&stored.layers)
            .filter(|(_, layer)| layer.media_type.ends_with("gzip"))
        {
            std::io::copy(
                &mut stored.store.blob(layer)?,
                &mut fs_err::File::create(self.scratch.path.join(layer.digest.hex()))?,
            )?;
            self.layers
                .insert(diff_id.clone(), Descriptor::new(GZIP_LAYER, layer.digest.clone(), layer.size));
        }
        Ok(())
    }

    /// Packs an image as it is.
    pub fn pack(mut self, image: &Image) -> Result<Parcel> {
        let export = Scratch::new()?;
        let stored = image.stored(&export)?;
        terminal::progress("Compressing", &image.name);
        let layers = image
            .config
            .rootfs
            .diff_ids
            .iter()
            .enumerate()
            .map(|(index, diff_id)| self.keep_layer(&stored, index, diff_id));
        let layers = layers.collect::<Result<_>>()?;
        self.finish(&stored.raw_config, layers)
    }

    pub fn keep_layer(&mut self, stored: &Stored, index: usize, diff_id: &Digest) -> Result<Descriptor> {
        if let Some(known) = self.layers.get(diff_id) {
            return Ok(known.clone());
        }
        match self.add_layer(decompressed(stored.store.blob(&stored.layers[index])?)?)? {
            (found, layer) if found == *diff_id => Ok(layer),
            _ => Err(corrupt(format!("layer {} does not match its digest {diff_id}", index + 1))),
        }
    }

    /// Compresses a tar stream, and gives its own digest and the blob that it became.
    pub fn add_layer(&mut self, tar: impl Read) -> Result<(Digest, Descriptor)> {
        let path = self.scratch.path.join("layer");
        let (mut plain, mut packed) =
            (Hashing::new(tar), Hashing::new(BufWriter::new(fs_err::File::create(&path)?)));
        gzip::compress(&mut plain, &mut packed, self.level)?;
        packed.flush()?;
        let layer = Descriptor::new(GZIP_LAYER, packed.digest(), packed.bytes);
        fs_err::rename(path, self.scratch.path.join(layer.digest.hex()))?;
        self.layers.insert(plain.digest(), layer.clone());
        Ok((plain.digest(), layer))
    }

    pub fn finish(self, config: &[u8], layers: Vec<Descriptor>) -> Result<Parcel> {
        let manifest = ImageManifest::image(self.add_blob(CONFIG, config)?, layers);
        Ok(self.seal(manifest))
    }

    fn add_blob(&self, media_type: &str, bytes: &[u8]) -> Result<Descriptor> {
        let blob = Descriptor::of(media_type, bytes);
        fs_err::write(self.scratch.path.join(blob.digest.hex()), bytes)?;
        Ok(blob)
    }

    fn seal(self, manifest: ImageManifest) -> Parcel {
        Parcel { store: Arc::new(self), manifest: manifest.seal(), neighbour: None, attached: Vec::new() }
    }
}

impl Blobs for Packer {
    fn manifest(&self, digest: &Digest) -> Result<RawManifest> {
        Err(corrupt(format!("a packed image is no index, so it cannot list {digest}")))
    }

    fn blob(&self, blob: &Descriptor) -> Result<Blob> {
        match self.borrowed.get(&blob.digest) {
            Some(store) => store.blob(blob),
            None => Ok(Box::new(fs_err::File::open(self.scratch.path.join(blob.digest.hex()))?)),
        }
    }
}

/// A document about `subject`, as an OCI referrer.
pub fn artifact(subject: &RawManifest, media_type: &str, document: &str) -> Result<Parcel> {
    let packer = Packer::new(gzip::DEFAULT_LEVEL)?;
    let manifest = ImageManifest::image(
        packer.add_blob(EMPTY, b"{}")?,
        vec![packer.add_blob(media_type, document.as_bytes())?],
    );
    Ok(packer.seal(ImageManifest {
        artifact_type: Some(media_type.to_owned()),
        subject: Some(subject.descriptor()),
        ..manifest
    }))
}

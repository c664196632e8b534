//! An image made unrecognisable to an engine's caches, with every byte of its content the same.
//!
//! An engine knows a layer by the layers below it, so one tiny, unique layer goes first. Newer
//! engines also know a compressed blob by its digest, so each gets an ending that unpacks to nothing.
//! The user's own images stay where they are.

use std::collections::HashMap;
use std::io::{Cursor, Read, Write};
use std::sync::Arc;

use sandcast_core::host::parallel;
use sandcast_core::oci::document::{CONFIG, GZIP_LAYER, corrupt, parse_json};
use sandcast_core::oci::{Descriptor, Digest, ImageManifest, RawManifest};
use sandcast_core::support::Result;
use sandcast_images::image::{Artifact, Blob, Blobs, Decompressed, decompressed};
use sandcast_images::layer::Facts;
use sandcast_images::layer::Hashing;
use serde_json::{Value, json};
use tar::EntryType;

/// How a zstd frame that decoders pass over begins.
const SKIPPED_FRAME: [u8; 4] = [0x50, 0x2a, 0x4d, 0x18];

struct UniqueCopy {
    original: Arc<dyn Blobs>,
    /// Each blob is perhaps one of the original's, and then some bytes of its own.
    blobs: HashMap<Digest, (Vec<u8>, Option<Descriptor>)>,
}

/// Two images with one nonce share what they shared before.
pub fn unique_copy(artifact: &Artifact, nonce: &str) -> Result<Artifact> {
    let manifest = &artifact.manifest.parsed;
    let mut header = Facts::new(EntryType::Regular, 0o644, (0, 0)).header(0);
    let mut marker = tar::Builder::new(Vec::new());
    marker.append_data(&mut header, format!(".sandcast-{nonce}"), &[][..])?;
    let marker = marker.into_inner()?;

    let mut raw_config = Vec::new();
    manifest
        .config
        .iter()
        .try_for_each(|config| artifact.store.blob(config)?.read_to_end(&mut raw_config).map(drop))?;
    let mut config: Value = parse_json("the image's config", &raw_config)?;
    let mut store = UniqueCopy { original: artifact.store.clone(), blobs: HashMap::new() };
    let mut layers = vec![store.add(GZIP_LAYER, gzip(&marker, nonce)?)];
    let changed = parallel::map(&manifest.layers, parallel::cores(), |layer| {
        let (ending, is_plain) = match decompressed(artifact.store.blob(layer)?)? {
            Decompressed::Gzip(_) => (gzip(&[], nonce)?, false),
            Decompressed::Zstd(_) => {
                ([&SKIPPED_FRAME[..], &(nonce.len() as u32).to_le_bytes(), nonce.as_bytes()].concat(), false)
            }
            Decompressed::Plain(_) => ([&[0; 1024], nonce.as_bytes()].concat(), true),
        };
        let digest = Hashing::new(artifact.store.blob(layer)?.chain(&ending[..])).drain()?;
        Ok((Descriptor::new(&layer.media_type, digest, layer.size + ending.len() as u64), ending, is_plain))
    })?;
    for (index, (layer, ending, is_plain)) in changed.into_iter().enumerate() {
        if is_plain {
            config["rootfs"]["diff_ids"][index] = json!(layer.digest);
        }
        store.blobs.insert(layer.digest.clone(), (ending, Some(manifest.layers[index].clone())));
        layers.push(layer);
    }
    for (list, first) in [
        ("/rootfs/diff_ids", json!(Digest::of(&marker))),
        ("/history", json!({ "created_by": "sandcast cold-start" })),
    ] {
        if let Some(Value::Array(list)) = config.pointer_mut(list) {
            list.insert(0, first);
        }
    }
    let config = store.add(CONFIG, config.to_string().into_bytes());
    Ok(Artifact::new(store, ImageManifest::image(config, layers).seal()))
}

fn gzip(content: &[u8], comment: &str) -> std::io::Result<Vec<u8>> {
    let mut encoder =
        flate2::GzBuilder::new().comment(comment).write(Vec::new(), flate2::Compression::default());
    encoder.write_all(content)?;
    encoder.finish()
}

impl UniqueCopy {
    fn add(&mut self, media_type: &str, bytes: Vec<u8>) -> Descriptor {
        let blob = Descriptor::of(media_type, &bytes);
        self.blobs.insert(blob.digest.clone(), (bytes, None));
        blob
    }
}

impl Blobs for UniqueCopy {
    fn manifest(&self, digest: &Digest) -> Result<RawManifest> {
        self.original.manifest(digest)
    }

    fn blob(&self, blob: &Descriptor) -> Result<Blob> {
        let (own, rest) =
            self.blobs.get(&blob.digest).ok_or_else(|| corrupt(format!("no blob {}", blob.digest)))?;
        let own = Cursor::new(own.clone());
        Ok(match rest {
            Some(rest) => Box::new(self.original.blob(rest)?.chain(own)),
            None => Box::new(own),
        })
    }
}

//! An image made unrecognisable to an engine's caches, with every byte of its content the same.
//!
//! An engine knows a layer by the layers below it, so one tiny, unique layer goes first. Newer
//! engines also know a compressed blob by its digest, so each gets an empty gzip member in front.
//! The user's own images stay where they are.

use std::collections::HashMap;
use std::io::{Cursor, Read, Write};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::host::parallel;
use crate::image::artifact::Parcel;
use crate::image::{Blob, Blobs};
use crate::oci::document::{CONFIG, GZIP_LAYER, corrupt, parse_json};
use crate::oci::{Descriptor, Digest, Hashing, ImageManifest, RawManifest};
use crate::support::diagnostic::Result;

struct UniqueCopy {
    original: Arc<dyn Blobs>,
    /// Each blob is some bytes of its own, and then perhaps one of the original's.
    blobs: HashMap<Digest, (Vec<u8>, Option<Descriptor>)>,
}

/// Two images with one nonce share what they shared before.
pub fn unique_copy(parcel: &Parcel, nonce: &str) -> Result<Parcel> {
    let manifest = &parcel.manifest.parsed;
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o644);
    header.set_size(0);
    let mut marker = tar::Builder::new(Vec::new());
    marker.append_data(&mut header, format!(".sandcast-{nonce}"), &[][..])?;
    let marker = marker.into_inner()?;

    let mut raw_config = Vec::new();
    manifest
        .config
        .iter()
        .try_for_each(|config| parcel.store.blob(config)?.read_to_end(&mut raw_config).map(drop))?;
    let mut config: Value = parse_json("the image's config", &raw_config)?;
    for (list, first) in [
        ("/rootfs/diff_ids", json!(Digest::of(&marker))),
        ("/history", json!({ "created_by": "sandcast cold-start" })),
    ] {
        config
            .pointer_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|list| list.insert(0, first.clone()));
    }

    let mut store = UniqueCopy { original: parcel.store.clone(), blobs: HashMap::new() };
    let config = store.add(CONFIG, config.to_string().into_bytes());
    let mut layers = vec![store.add(GZIP_LAYER, gzip(&marker, nonce)?)];
    let prefix = gzip(&[], nonce)?;
    let digests = parallel::map(&manifest.layers, parallel::cores(), |layer| {
        Ok(Hashing::new(prefix.chain(parcel.store.blob(layer)?)).drain()?)
    })?;
    for (layer, digest) in manifest.layers.iter().zip(digests) {
        layers.push(Descriptor::new(GZIP_LAYER, digest.clone(), prefix.len() as u64 + layer.size));
        store.blobs.insert(digest, (prefix.clone(), Some(layer.clone())));
    }
    Ok(Parcel {
        store: Arc::new(store),
        manifest: ImageManifest::image(config, layers).seal(),
        neighbour: None,
        attached: Vec::new(),
    })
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
            Some(rest) => Box::new(own.chain(self.original.blob(rest)?)),
            None => Box::new(own),
        })
    }
}

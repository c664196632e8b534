//! One image in several formats under one tag: an index with the gzip image first, which is what a runtime takes unless it knows better.

use std::collections::BTreeMap;

use sandcast_core::manifest::LayerFormat;
use sandcast_core::oci::document::{CONFIG, parse_json};
use sandcast_core::oci::{Descriptor, Digest, ImageManifest, Platform, RawManifest};
use sandcast_core::support::Result;
use serde_json::{Value, json};

use super::{Artifact, Image, Packer, Place, Stored};

pub const ZSTD_LAYER: &str = "application/vnd.oci.image.layer.v1.tar+zstd";
/// containerd 2.3 knows only the first name, and 2.1 and 2.2 only the second.
pub const EROFS_LAYER: &str = "application/vnd.erofs.layer.v1";
const EARLY_EROFS_LAYER: &str = "application/vnd.oci.image.layer.v1.erofs";
/// On each entry of the index but the gzip image.
pub const FORMAT: &str = "sandcast.format";
const SOCI_V1: &str = "application/vnd.amazon.soci.index.v1+json";
const SOCI_V2: &str = "application/vnd.amazon.soci.index.v2+json";

/// Puts an image and its other formats into one index. `gzip` is an image of this packer's, and with no other format
/// it is the result.
pub fn publishable(packer: &Packer, gzip: Artifact, formats: &[LayerFormat]) -> Result<Artifact> {
    if formats.iter().all(|format| *format == LayerFormat::Gzip) {
        return Ok(gzip);
    }
    let image = gzip.any_image()?;
    let Place::Stored(Stored { raw_config, .. }) = &image.place else { return Ok(gzip) };
    let entry = |manifest: &RawManifest| Descriptor {
        platform: Some(image.config.platform.clone()),
        ..manifest.descriptor()
    };
    let mut first = gzip.manifest.clone();
    let mut others = Vec::new();
    let mut attached = Vec::new();
    let mut documents = vec![b"{}".to_vec(), raw_config.clone()];
    let mut list = |format: LayerFormat, manifest: RawManifest, entry: Descriptor| {
        others.push((manifest.bytes, annotated(entry, [(FORMAT, format.name())])))
    };

    if formats.contains(&LayerFormat::Zstd) {
        let manifest = ImageManifest::image(
            Descriptor::of(CONFIG, raw_config),
            packer.layers_as(LayerFormat::Zstd, &image)?,
        )
        .seal();
        list(LayerFormat::Zstd, manifest.clone(), entry(&manifest));
    }
    if formats.contains(&LayerFormat::Erofs) {
        let layers = packer.layers_as(LayerFormat::Erofs, &image)?;
        let mut config: Value = parse_json("the image's config", raw_config)?;
        config["rootfs"]["diff_ids"] = layers.iter().map(|layer| json!(layer.digest)).collect();
        for (media_type, features) in [(EARLY_EROFS_LAYER, vec![]), (EROFS_LAYER, vec!["erofs".to_owned()])] {
            if !features.is_empty() {
                config["os.features"] = json!(features);
            }
            let layers =
                layers.iter().map(|layer| Descriptor { media_type: media_type.to_owned(), ..layer.clone() });
            let manifest = ImageManifest::image(
                Descriptor::of(CONFIG, documents.push_mut(config.to_string().into_bytes())),
                layers.collect(),
            )
            .seal();
            let platform = Some(Platform { features, ..image.config.platform.clone() });
            list(LayerFormat::Erofs, manifest.clone(), Descriptor { platform, ..manifest.descriptor() });
        }
    }
    if formats.contains(&LayerFormat::Soci) {
        let tables = packer.layers_as(LayerFormat::Soci, &image)?.into_iter().zip(&first.parsed.layers).map(
            |(table, layer)| {
                annotated(
                    table,
                    [
                        ("com.amazon.soci.image-layer-digest", layer.digest.to_string()),
                        ("com.amazon.soci.image-layer-mediaType", layer.media_type.clone()),
                    ],
                )
            },
        );
        let tables: Vec<_> = tables.collect();
        // The snapshotter checks an index by encoding it again, so this has no field that its own lacks.
        let [v1, v2] = [SOCI_V1, SOCI_V2]
            .map(|version| ImageManifest::image(Descriptor::of(version, b"{}"), tables.clone()));
        let v2 = v2.seal();
        first.parsed.annotations.insert("com.amazon.soci.index-digest".into(), v2.digest.to_string());
        first = first.parsed.seal();
        let listed = Descriptor { artifact_type: Some(SOCI_V2.into()), ..entry(&v2) };
        list(
            LayerFormat::Soci,
            v2,
            annotated(listed, [("com.amazon.soci.image-manifest-digest", first.digest.to_string())]),
        );
        attached.push((
            None,
            packer.clone().seal(ImageManifest { subject: Some(first.descriptor()), ..v1 }, &[b"{}"]),
        ));
    }

    let (manifests, others): (Vec<_>, Vec<_>) = others.into_iter().unzip();
    let entries = [Descriptor { annotations: first.parsed.annotations.clone(), ..entry(&first) }]
        .into_iter()
        .chain(others);
    let documents =
        Vec::from_iter(documents.iter().chain(&manifests).chain([&first.bytes]).map(Vec::as_slice));
    Ok(Artifact { attached, ..packer.clone().seal(ImageManifest::index(entries.collect()), &documents) })
}

fn annotated<const N: usize>(mut entry: Descriptor, more: [(&str, String); N]) -> Descriptor {
    entry.annotations.extend(more.map(|(key, value)| (key.to_owned(), value)));
    entry
}

/// The entry of an index that holds a format other than gzip. For EROFS it is the one that containerd 2.1 reads.
pub fn entry<'a>(
    entries: &'a [Descriptor],
    format: LayerFormat,
    platform: &Platform,
) -> Option<&'a Descriptor> {
    let in_format = entries.iter().filter(|entry| entry.annotations.get(FORMAT) == Some(&format.name()));
    let offers = in_format.filter_map(|entry| Some((entry, entry.platform.as_ref()?)));
    platform.choose(offers, |(_, offered)| offered).map(|(entry, _)| entry)
}

/// What names each format that no runtime chooses by the tag.
pub fn digests(index: &RawManifest) -> BTreeMap<String, Digest> {
    let images = index.parsed.children().iter().filter(|entry| entry.artifact_type.is_none());
    let named = images.filter_map(|entry| {
        let format = entry.annotations.get(FORMAT)?;
        let platform = entry.platform.as_ref()?;
        let runtime = if platform.features.is_empty() { "" } else { ", containerd 2.3" };
        Some((format!("{format} ({platform}{runtime})"), entry.digest.clone()))
    });
    named.collect()
}

/// An image's layers in each other format that it is published in.
pub(super) fn layers_of(image: &Image, stored: &Stored) -> Result<BTreeMap<LayerFormat, Vec<Descriptor>>> {
    let mut found = BTreeMap::new();
    for format in [LayerFormat::Soci, LayerFormat::Zstd, LayerFormat::Erofs] {
        if let Some(entry) = entry(&stored.siblings, format, &image.config.platform) {
            found.insert(format, stored.store.manifest(&entry.digest)?.parsed.layers);
        }
    }
    found.retain(|_, layers| layers.len() == stored.layers.len());
    Ok(found)
}

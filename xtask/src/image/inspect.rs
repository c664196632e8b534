//! Streams an image's layers into the inventory, and remembers the result.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};

use super::{Image, Place, Stored, decompressed};
use crate::engine::Engine;
use crate::host::home::Home;
use crate::host::{parallel, terminal};
use crate::inventory::scan::{Allowance, ScannedLayer, scan};
use crate::inventory::{self, Inspection};
use crate::manifest::recipe::{CLASS_LABEL, Recipe};
use crate::oci::document::corrupt;
use crate::oci::layer::damaged;
use crate::oci::{Digest, sha256_hex};
use crate::support::diagnostic::{Code, Result};
use crate::support::json;

/// Part of the cache's key: raised when the same layers would be read differently.
const INVENTORY_VERSION: u32 = 1;

impl Image {
    pub fn inspect(&self, home: &Home) -> Result<Inspection> {
        let recipe = Recipe::of(&self.config)?;
        let architecture = &self.config.platform.architecture;
        // Not the image's id, which changes with every commit though no layer does.
        let inputs = (
            INVENTORY_VERSION,
            &self.config.rootfs,
            architecture,
            recipe.as_ref().map(|recipe| (&recipe.manifest, recipe.base.layers)),
        );
        let inventory =
            home.cached(&format!("inventories/{}.json", sha256_hex(json::compact(&inputs))), || {
                terminal::progress("Reading", &self.name);
                Ok(inventory::take(self.scan_layers()?, recipe.as_ref(), architecture))
            })?;
        Ok(Inspection {
            image: self.name.clone(),
            digest: self.digest.clone(),
            image_id: self.id.clone(),
            platform: self.config.platform.to_string(),
            created: self.config.created.clone(),
            class: self.config.config.labels.get(CLASS_LABEL).cloned(),
            inventory,
            recipe,
        })
    }

    fn scan_layers(&self) -> Result<Vec<ScannedLayer>> {
        let diff_ids = &self.config.rootfs.diff_ids;
        let scanned = match &self.place {
            Place::Stored(stored) => scan_stored(stored)?,
            Place::Engine(engine) => scan_saved(engine, &self.id)?,
        };
        let mut by_diff_id: HashMap<Digest, ScannedLayer> =
            scanned.into_iter().map(|layer| (layer.diff_id.clone(), layer)).collect();
        let layers = diff_ids.iter().enumerate().map(|(index, diff_id)| {
            let is_repeated = diff_ids[index + 1..].contains(diff_id);
            let layer =
                if is_repeated { by_diff_id.get(diff_id).cloned() } else { by_diff_id.remove(diff_id) };
            layer.ok_or_else(|| {
                corrupt(format!(
                    "layer {} is truncated or corrupt: it does not match its digest {diff_id}",
                    index + 1
                ))
            })
        });
        layers.collect()
    }
}

fn scan_stored(stored: &Stored) -> Result<Vec<ScannedLayer>> {
    // The largest layer decides how long it takes, so it starts first.
    let mut layers = stored.layers.clone();
    layers.sort_by_key(|layer| std::cmp::Reverse(layer.size));
    let allowance = Allowance::default();
    parallel::map(&layers, parallel::cores().clamp(2, 8), |layer| {
        let blob = stored.store.blob(layer)?;
        if layer.size > layers[0].size / 2 {
            // Decompression cannot be split, so it gets a thread that does nothing else.
            scan(parallel::read_ahead(decompressed(parallel::read_ahead(blob))?), &allowance)
        } else {
            // It ends in time on one thread, and more would take turns from the largest.
            scan(BufReader::with_capacity(parallel::CHUNK_BYTES, decompressed(blob)?), &allowance)
        }
    })
}

/// The stream names its layers only at the end, so whatever is no JSON or version file is scanned.
fn scan_saved(engine: &Engine, id: &Digest) -> Result<Vec<ScannedLayer>> {
    const SMALLEST_LAYER_BYTES: u64 = 20;
    let stream = engine.command(["save", id.as_str()]).stream(Code::Engine)?;
    let mut archive = tar::Archive::new(parallel::read_ahead(stream));
    let (allowance, mut layers) = (Allowance::default(), Vec::new());
    for member in archive.entries().map_err(damaged)? {
        let member = member.map_err(damaged)?;
        let (is_tar, size) = (member.path_bytes().ends_with(b".tar"), member.size());
        let mut content = BufReader::new(member);
        let is_json = matches!(content.fill_buf()?, [b'{', b'"' | b'\n' | b'}', ..] | [b'[', b'{', ..]);
        if size >= SMALLEST_LAYER_BYTES && (is_tar || !is_json) {
            layers.push(scan(decompressed(content)?, &allowance)?);
        }
    }
    Ok(layers)
}

//! Streams an image's layers into the inventory. Each layer is read once, whichever images have it.

use std::collections::HashMap;

use super::Image;
use crate::host::{Home, home::cache_key, terminal};
use crate::inventory::scan::{Entry, scan};
use crate::inventory::{self, Allowance, Inspection};
use crate::manifest::{Recipe, recipe::CLASS_LABEL};
use crate::oci::{Digest, Layer};
use crate::support::Result;

/// Part of the cache's keys: raised when the same layers would be read differently.
const INVENTORY_VERSION: u32 = 3;

impl Image {
    pub fn inspect(&self, home: &Home) -> Result<Inspection> {
        let (config, recipe) = (&self.config, Recipe::of(&self.config)?);
        // Not the image's id, which changes with every commit though no layer does.
        let declared = recipe.as_ref().map(|recipe| (&recipe.manifest, recipe.base.layers));
        let key = cache_key(
            "inventories",
            &(INVENTORY_VERSION, &config.rootfs, &config.platform.architecture, declared),
        );
        let inventory = match home.recall(&key) {
            Some(inventory) => inventory,
            None => {
                let inventory = inventory::take(self.scans(home)?, config, recipe.as_ref());
                home.remember(&key, &inventory);
                inventory
            }
        };
        Ok(Inspection {
            image: self.name.clone(),
            digest: self.digest.clone(),
            image_id: self.id.clone(),
            platform: config.platform.to_string(),
            created: config.created.clone(),
            class: config.config.labels.get(CLASS_LABEL).cloned(),
            inventory,
            recipe,
        })
    }

    fn scans(&self, home: &Home) -> Result<Vec<Layer<Entry>>> {
        let known = self.diff_ids().iter().filter_map(|id| Some((id.clone(), home.recall(&scan_key(id))?)));
        let mut scans: HashMap<Digest, Layer<Entry>> = known.collect();
        let unknown: Vec<&Digest> = self.diff_ids().iter().filter(|id| !scans.contains_key(id)).collect();
        if !unknown.is_empty() {
            terminal::progress("Reading", &self.name);
            let allowance = Allowance::default();
            let read = self.read_layers(&unknown, |tar| scan(tar, &allowance))?.layers;
            unknown.iter().for_each(|id| home.remember(&scan_key(id), &read[id]));
            scans.extend(read);
        }
        let in_order = self.diff_ids().iter().enumerate().filter_map(|(index, id)| {
            if self.diff_ids()[index + 1..].contains(id) { scans.get(id).cloned() } else { scans.remove(id) }
        });
        Ok(in_order.collect())
    }
}

/// Where the cache has what the inventory needs of a layer.
pub fn scan_key(diff_id: &Digest) -> String {
    format!("scans/{INVENTORY_VERSION}-{}.json", diff_id.hex())
}

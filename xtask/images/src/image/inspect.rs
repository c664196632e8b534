//! Streams an image's layers into the inventory. Each layer is read once, whichever images have it.

use std::collections::HashMap;

use sandcast_core::host::home::cache_key;
use sandcast_core::host::{Home, terminal};
use sandcast_core::manifest::Recipe;
use sandcast_core::manifest::recipe::CLASS_LABEL;
use sandcast_core::oci::Digest;
use sandcast_core::oci::user::Accounts;
use sandcast_core::support::Result;

use super::Image;
use crate::inventory::footprint::Footprint;
use crate::inventory::scan::{Entry, scan, scan_with_marks};
use crate::inventory::tree::Tree;
use crate::inventory::{self, Allowance, Inspection};
use crate::layer::Layer;

/// Part of the cache's keys: raised when the same layers would be read differently.
const INVENTORY_VERSION: u32 = 4;

/// How closely a layer is scanned.
#[derive(PartialEq)]
enum Detail {
    Packages,
    /// Also each file's rights and checksum.
    Marks,
}

impl Image {
    /// Takes the image's inventory, or recalls it from the cache.
    pub fn inspect(&self, home: &Home) -> Result<Inspection> {
        let config = &self.config;
        let recipe = Recipe::of(&self.config)?;
        // Not the image's id, which changes with every commit though no layer does.
        let declared = recipe.as_ref().map(|recipe| (&recipe.manifest, recipe.base.layers));
        let key = cache_key(
            "inventories",
            &(INVENTORY_VERSION, &config.rootfs, &config.platform.architecture, declared),
        );
        let take = || Ok(inventory::take(self.scans(home, Detail::Packages)?, config, recipe.as_ref()));
        let inventory = home.recall_or(&key, take)?;
        Ok(Inspection {
            image: self.name.clone(),
            digest: self.digest.clone(),
            image_id: self.id.clone(),
            platform: config.platform.to_string(),
            created: config.created.clone(),
            class: config.config.labels.get(CLASS_LABEL).cloned(),
            inventory,
            recipe,
            footprint: None,
        })
    }

    /// Takes the inventory as [`Self::inspect`] does, with the footprint that a diff needs.
    pub fn inspect_closely(&self, home: &Home) -> Result<Inspection> {
        let config = &self.config;
        let recipe = Recipe::of(&self.config)?;
        let declared = recipe.as_ref().map(|recipe| (&recipe.manifest, recipe.base.layers));
        let key = cache_key("inventories", &("footprint", INVENTORY_VERSION, &config.rootfs, declared));
        let take = || Ok(Footprint::of(self.scans(home, Detail::Marks)?, config, recipe.as_ref()));
        let footprint = home.recall_or(&key, take)?;
        Ok(Inspection { footprint: Some(Footprint::with_settings(footprint, config)), ..self.inspect(home)? })
    }

    /// The image's users and groups.
    pub fn accounts(&self, home: &Home) -> Result<Accounts> {
        let tree = Tree::flatten(self.scans(home, Detail::Packages)?);
        let text = |path: &str| tree.text(path).unwrap_or_default().to_owned();
        Ok(Accounts { passwd: text("etc/passwd"), group: text("etc/group") })
    }

    fn scans(&self, home: &Home, detail: Detail) -> Result<Vec<Layer<Entry>>> {
        let with_marks = detail == Detail::Marks;
        let known = self.diff_ids().iter().filter_map(|id| Some((id.clone(), home.recall(&scan_key(id))?)));
        let mut scans: HashMap<Digest, Layer<Entry>> = known.collect();
        scans.retain(|_, layer| !with_marks || layer.entries.iter().all(|(_, entry)| entry.mark.is_some()));
        let unknown: Vec<&Digest> = self.diff_ids().iter().filter(|id| !scans.contains_key(id)).collect();
        if !unknown.is_empty() {
            terminal::progress("Reading", &self.name);
            let allowance = Allowance::default();
            let read = self
                .read_layers(&unknown, |tar| {
                    if with_marks { scan_with_marks(tar, &allowance) } else { scan(tar, &allowance) }
                })?
                .layers;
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

//! What is inside an image, worked out from readers of its layers. Nothing here opens a file.

mod attribute;
pub mod audit;
mod conda;
pub mod diff;
mod dpkg;
pub mod footprint;
pub mod html;
mod npm;
mod python;
pub mod sbom;
pub mod scan;
pub mod text;
pub mod tree;
pub mod why;

use std::collections::BTreeMap;

pub use attribute::chains;
use footprint::Footprint;
use sandcast_core::manifest::Recipe;
use sandcast_core::oci::{Digest, ImageConfig};
use sandcast_core::support::{Code, Diagnostic};
pub use scan::Allowance;
use scan::{Content, Entry};
use serde::{Deserialize, Serialize};
use tree::Tree;

use crate::layer::Layer;

/// An image and what it holds: the document that `inspect --json` prints.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inspection {
    pub image: String,
    pub digest: Digest,
    pub image_id: Digest,
    pub platform: String,
    pub created: Option<String>,
    pub class: Option<String>,
    #[serde(flatten)]
    pub inventory: Inventory,
    pub recipe: Option<Recipe>,
    /// Only where it was made to be compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub footprint: Option<Footprint>,
}

/// The bytes of packages, `unowned_bytes` and `wasted_bytes` add up to `size_bytes`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Inventory {
    pub size_bytes: u64,
    /// In files that no package lists.
    pub unowned_bytes: u64,
    /// In files that a later layer replaces or deletes: pulled, but never seen.
    pub wasted_bytes: u64,
    /// `ID` and `VERSION_ID` of `os-release`.
    pub distribution: Option<(String, String)>,
    pub layers: Vec<LayerSize>,
    pub entries: Vec<EntryCost>,
    pub packages: Vec<Package>,
    /// Package databases that could not be read, each with the reason.
    pub unreadable: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LayerSize {
    pub diff_id: Digest,
    pub size_bytes: u64,
    pub files: usize,
    pub is_base: bool,
}

/// What one entry of the manifest adds to the base.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct EntryCost {
    /// Its kind and name: `apt git`.
    pub entry: String,
    /// What removing only this entry would save.
    pub own_bytes: u64,
    /// What it needs and another entry needs too.
    pub shared_bytes: u64,
    /// The packages that it names, as indexes into `packages`.
    pub packages: Vec<usize>,
}

/// One installed package.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Package {
    pub kind: PackageKind,
    pub name: String,
    pub version: String,
    /// What an apt package was built from, which is what advisories name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    pub arch: String,
    pub size_bytes: u64,
    pub origin: Origin,
    pub license: Option<String>,
    /// Where it is installed, for the kinds that can be installed in several places.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The apt package that ships it, and that its bytes are counted under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shipped_by: Option<String>,
    /// For a binary, where it came from and the download's SHA-256.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub download: Option<(String, String)>,
    /// Indexes into `packages`.
    pub depends_on: Vec<usize>,
    /// The entries that bring it, as indexes into `entries`.
    pub needed_by: Vec<usize>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_install_script: bool,
    /// The variables that activating a conda package would set.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub activation: Vec<String>,
}

/// The source package that an apt package was built from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    pub version: String,
}

/// What installed a package.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PackageKind {
    #[default]
    Apt,
    Pip,
    Npm,
    Binary,
    Conda,
}

/// Why a package is in the image.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Declared,
    #[default]
    Dependency,
    Base,
}

/// A package while the inventory is being taken.
#[derive(Debug, Default)]
struct Found {
    package: Package,
    /// The layer in which it first appears, and the one that last wrote it.
    first_layer: usize,
    last_layer: usize,
    /// Whether its package manager says that someone asked for it by name.
    is_requested: bool,
    /// Other names that an entry may call it by.
    provides: Vec<String>,
    /// The part of its bytes that lies above the base.
    added_bytes: u64,
}

/// The state that the readers of the package databases share.
struct Survey {
    tree: Tree,
    found: Vec<Found>,
    unreadable: Vec<String>,
}

/// How many layers are the base's. Without a recipe, the first layer counts as the base.
fn base_layers(recipe: Option<&Recipe>) -> usize {
    recipe.map_or(1, |recipe| recipe.base.layers)
}

/// Takes the inventory of an image from its scanned layers.
pub fn take(layers: Vec<Layer<Entry>>, config: &ImageConfig, recipe: Option<&Recipe>) -> Inventory {
    let sizes =
        layers.iter().zip(&config.rootfs.diff_ids).enumerate().map(|(index, (layer, diff_id))| LayerSize {
            diff_id: diff_id.clone(),
            size_bytes: layer.bytes,
            files: layer.count,
            is_base: index < base_layers(recipe),
        });
    let sizes = sizes.collect();
    let size_bytes = layers.iter().map(|layer| layer.bytes).sum();
    let (survey, entries) = Survey::of(layers, config, recipe);
    let files = || survey.tree.files.values();
    Inventory {
        size_bytes,
        unowned_bytes: files().filter(|file| file.owner.get().is_none()).map(|file| file.size).sum(),
        wasted_bytes: size_bytes - files().map(|file| file.size).sum::<u64>(),
        distribution: distribution(&survey.tree),
        layers: sizes,
        entries,
        packages: survey.found.into_iter().map(|found| found.package).collect(),
        unreadable: survey.unreadable,
    }
}

impl Inventory {
    /// A finding for each package database that could not be read.
    pub fn findings(&self) -> Vec<Diagnostic> {
        let finding = |what: &String| {
            Diagnostic::new(Code::UnreadableDatabase, what).hint("the list of packages is incomplete")
        };
        self.unreadable.iter().map(finding).collect()
    }

    /// The size of the base's layers.
    pub fn base_bytes(&self) -> u64 {
        self.layers.iter().filter(|layer| layer.is_base).map(|layer| layer.size_bytes).sum()
    }

    /// The dearest first.
    pub fn entries_by_cost(&self) -> Vec<&EntryCost> {
        let mut entries: Vec<&EntryCost> = self.entries.iter().collect();
        entries.sort_by_key(|cost| std::cmp::Reverse((cost.own_bytes, cost.shared_bytes)));
        entries
    }
}

impl Inspection {
    /// The manifest's file and line for an entry such as `apt git`.
    pub fn line_of(&self, entry: &str) -> Option<&str> {
        self.recipe.as_ref()?.lines.get(entry).map(String::as_str)
    }
}

impl Package {
    pub fn is_named(&self, name: &str) -> bool {
        let normalize = sandcast_core::manifest::requirement::normalize_pip_name;
        self.name == name || (self.kind == PackageKind::Pip && normalize(&self.name) == normalize(name))
    }
}

impl Found {
    /// A package that was found. `file` is the one that describes it.
    fn new(package: Package, file: &tree::File, is_requested: bool) -> Self {
        Self {
            package,
            first_layer: file.first_layer,
            last_layer: file.layer,
            is_requested,
            ..Self::default()
        }
    }
}

impl Survey {
    /// Finds the packages in these layers. Also gives what each of the recipe's entries costs.
    fn of(
        layers: Vec<Layer<Entry>>,
        config: &ImageConfig,
        recipe: Option<&Recipe>,
    ) -> (Self, Vec<EntryCost>) {
        let mut survey = Self { tree: Tree::flatten(layers), found: Vec::new(), unreadable: Vec::new() };
        survey.note_unreadable();
        // In this order, since a file belongs to the first package that claims it.
        dpkg::read(&mut survey);
        conda::read(&mut survey);
        python::read(&mut survey);
        npm::read(&mut survey);
        let entries =
            attribute::attribute(&mut survey, recipe, base_layers(recipe), &config.platform.architecture);
        (survey, entries)
    }

    fn note_unreadable(&mut self) {
        for (path, file) in &self.tree.files {
            // Elsewhere, the reader that needs a file reports it.
            let is_list = dpkg::is_database(path) && path.ends_with(".list") || python::is_file_list(path);
            if let (Some(Content::Foreign(reason)), _) | (Some(Content::Unreadable(reason)), true) =
                (file.content.as_deref(), is_list)
            {
                self.unreadable.push(format!("/{path} cannot be read: {reason}"));
            }
        }
    }

    /// The name of the apt package that owns the file at `path`.
    fn shipper(&self, path: &str) -> Option<String> {
        let owner = &self.found.get(self.tree.files.get(path)?.owner.get()?)?.package;
        if owner.kind == PackageKind::Apt { Some(owner.name.clone()) } else { None }
    }
}

fn distribution(tree: &Tree) -> Option<(String, String)> {
    let text = tree.text("etc/os-release").or_else(|| tree.text("usr/lib/os-release"))?;
    let fields: BTreeMap<&str, &str> = text.lines().filter_map(|line| line.split_once('=')).collect();
    let field = |name| fields.get(name).map(|value| value.trim_matches(['"', '\'']).to_owned());
    Some((field("ID")?, field("VERSION_ID").or_else(|| field("VERSION_CODENAME")).unwrap_or_default()))
}

#[cfg(test)]
mod tests;

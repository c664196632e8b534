//! The labels by which an image says what it is, with no checkout at hand.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Class, Manifest, Tail, TailSpec};
use crate::oci::{Digest, ImageConfig};
use crate::support::{Result, json, problem};

pub const CLASS_LABEL: &str = "sandcast.class";
pub const TAIL_LABEL: &str = "sandcast.tail";
pub const RECIPE_LABEL: &str = "sandcast.recipe";
const VERSION: u32 = 1;
/// One argument of a process holds 128 KiB.
const MAX_BYTES: usize = 130_000;

/// How an image was built, as its label `sandcast.recipe` says.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Recipe {
    pub version: u32,
    pub class: String,
    /// With its includes merged in, its parents' entries before its own, and any overlay's after them.
    pub manifest: Manifest,
    /// Where each entry was written, by its kind and name: `apt git`.
    pub lines: BTreeMap<String, String>,
    pub commit: Option<String>,
    pub base: Base,
    /// The digest of the lock that it was built from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlay: Option<Derivation>,
    /// For a class on a class, how many of the image's layers are its parent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_layers: Option<usize>,
    /// For a locked class, the digest of all that its layers were built from. `--reuse` goes by it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Digest>,
    /// Made by `check-image --quick`, and so not what a release would be.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub quick: bool,
}

/// The base that an image was built on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Base {
    pub reference: String,
    pub digest: Option<Digest>,
    /// How many of the image's layers are the base's.
    pub layers: usize,
    pub stand_in: bool,
}

/// The overlay that an image has, and the image under it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Derivation {
    /// All 64 digits; the tag has only six.
    pub hash: String,
    /// The class's image, which the overlay was built on.
    pub base_digest: Digest,
}

impl Recipe {
    /// The recipe of a class that is built on this base, at this commit.
    pub fn new(class: &Class, commit: Option<String>, base: Base) -> Self {
        let lineage = Vec::from_iter(class.lineage());
        Self {
            version: VERSION,
            class: class.name.clone(),
            manifest: class.whole(),
            lines: lineage.into_iter().rev().flat_map(lines_of).collect(),
            commit,
            base,
            lock: class.lock_digest(),
            ..Self::default()
        }
    }

    /// The recipe of `base` with an overlay's entries after its own.
    pub fn derive(base: &ImageConfig, class: &str, overlay: &Class, derivation: Derivation) -> Result<Self> {
        let digest = Some(derivation.base_digest.clone());
        let layers = base.rootfs.diff_ids.len();
        let plain = Self {
            class: class.to_owned(),
            base: Base { digest, layers, ..Base::default() },
            ..Self::default()
        };
        let mut recipe = Self::of(base)?.unwrap_or(plain);
        recipe.manifest.extend(&overlay.manifest);
        recipe.lines.extend(lines_of(overlay));
        Ok(Self { version: VERSION, overlay: Some(derivation), ..recipe })
    }

    /// Fails if the recipe would not fit into a label. `unknown_bytes` leaves room for what only a build adds to it.
    pub fn refuse_if_too_long(&self, class: &Class, unknown_bytes: usize) -> Result<()> {
        if json::compact(self).len() + unknown_bytes <= MAX_BYTES {
            return Ok(());
        }
        let problem = problem!(Limit, "the manifest needs more than {MAX_BYTES} bytes as a label");
        Err(problem.at(class.locate("")).hint("move long `text` and `steps` into files").invalid())
    }

    /// How many of the image's layers it was built on.
    pub fn layers_below(&self) -> usize {
        self.parent_layers.unwrap_or(self.base.layers)
    }

    /// Reads an image's recipe. An image that sandcast did not build has none.
    pub fn of(config: &ImageConfig) -> Result<Option<Self>> {
        let Some(label) = config.config.labels.get(RECIPE_LABEL) else { return Ok(None) };
        let unreadable = |why: String| {
            let problem = problem!(CorruptImage, "the image's `{RECIPE_LABEL}` label {why}");
            problem.hint("a newer sandcast may have built it: upgrade").invalid()
        };
        let recipe: Self =
            serde_json::from_str(label).map_err(|error| unreadable(format!("cannot be read: {error}")))?;
        if recipe.version > VERSION {
            return Err(unreadable(format!(
                "has version {}, and this release reads up to {VERSION}",
                recipe.version
            )));
        }
        Ok(Some(recipe))
    }
}

/// The tail of an image: from its recipe, which has the options, or else from its label.
pub fn tail_of(config: &ImageConfig) -> Result<Option<Tail>> {
    let by_label = || config.config.labels.get(TAIL_LABEL).and_then(|label| TailSpec::from_label(label));
    Ok(Recipe::of(config)?
        .and_then(|recipe| recipe.manifest.tail)
        .or_else(by_label)
        .map(|spec| spec.resolve()))
}

fn lines_of(class: &Class) -> BTreeMap<String, String> {
    let entries = class.manifest.entries();
    entries.map(|(entry, name)| (entry.label(name), class.locate(entry).to_string())).collect()
}

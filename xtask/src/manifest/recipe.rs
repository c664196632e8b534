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

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Recipe {
    pub version: u32,
    pub class: String,
    /// With its includes merged in and, in a derived image, the overlay's entries after its own.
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
    /// Made by `check-image --quick`, and so not what a release would be.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub quick: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Base {
    pub reference: String,
    pub digest: Option<Digest>,
    /// How many of the image's layers are the base's.
    pub layers: usize,
    pub stand_in: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Derivation {
    /// All 64 digits; the tag has only six.
    pub hash: String,
    /// The class's image, which the overlay was built on.
    pub base_digest: Digest,
}

impl Recipe {
    pub fn new(class: &Class, commit: Option<String>, base: Base) -> Self {
        let (manifest, lines) = (class.manifest.clone(), lines_of(class));
        let (class, lock) = (class.name.clone(), class.lock.as_ref().map(|lock| Digest::of(lock.text())));
        Self { version: VERSION, class, manifest, lines, commit, base, lock, overlay: None, quick: false }
    }

    /// The recipe of `base` with an overlay's entries after its own.
    pub fn derive(base: &ImageConfig, class: &str, overlay: &Class, derivation: Derivation) -> Result<Self> {
        let (digest, layers) = (Some(derivation.base_digest.clone()), base.rootfs.diff_ids.len());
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

    /// `unknown_bytes` are for what only a build adds to it.
    pub fn refuse_if_too_long(&self, class: &Class, unknown_bytes: usize) -> Result<()> {
        if json::compact(self).len() + unknown_bytes <= MAX_BYTES {
            return Ok(());
        }
        let problem = problem!(Limit, "the manifest needs more than {MAX_BYTES} bytes as a label");
        Err(problem.at(class.locate("")).hint("move long `text` and `steps` into files").invalid())
    }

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

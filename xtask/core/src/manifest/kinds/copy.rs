//! `copies`: paths out of other images, each of which is a stage.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Claim, Definition, Entry, claims};
use crate::manifest::instructions::{Rendering, from};
use crate::manifest::validate::Rules;
use crate::manifest::{Class, Kind, Rendered, is_default};
use crate::support::quote;

/// A table with `image`, `source` and `path`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct CopiedPath {
    /// The image to copy from, pinned like `from`.
    pub image: String,
    /// An absolute path in that image.
    pub source: String,
    /// The absolute path that it gets here.
    pub path: String,
    /// By default, the manifest's platform.
    #[serde(default, skip_serializing_if = "is_default")]
    pub platform: Option<String>,
}

impl CopiedPath {
    /// The image to copy from, with the lock's digest if there is one.
    pub fn pinned(&self, class: &Class) -> String {
        let locked = class.lock.as_ref().and_then(|lock| lock.images.get(&self.image));
        locked.map_or(self.image.clone(), |image| image.pinned(&self.image))
    }
}

pub const KIND: Definition = Definition {
    noun: Some("copy"),
    validate: |rules, manifest| rules.each("copies", &manifest.copies, validate),
    claims: |class| {
        claims(&class.manifest.copies, |copy| [Claim::path(&copy.path, copy.path.ends_with('/'))])
    },
    stages,
    install,
    names: |manifest| manifest.copies.iter().map(|copy| copy.path.as_str()).collect(),
    ..Definition::PLAIN
};

fn validate(rules: &mut Rules, at: &str, copy: &CopiedPath) {
    rules.image(&format!("{at}/image"), &copy.image);
    rules.folder(&format!("{at}/source"), &copy.source);
    rules.folder(&format!("{at}/path"), &copy.path);
    rules.platform(&format!("{at}/platform"), copy.platform.as_deref());
}

fn stages(out: &mut Rendered, Rendering { class, .. }: &Rendering) {
    let mut stages: Vec<(usize, String, Entry)> =
        numbered_stages(class).map(|(entry, number, stage)| (number, stage, entry)).collect();
    stages.sort_by_key(|(number, ..)| *number);
    for users in stages.chunk_by(|one, next| one.0 == next.0) {
        out.paragraph(format!("{} AS copy-{}", users[0].1, users[0].0))
            .blame(users.iter().map(|(.., entry)| *entry));
    }
}

fn install(out: &mut Rendered, Rendering { class, manifest, .. }: &Rendering) {
    for ((entry, number, _), copy) in numbered_stages(class).zip(&manifest.copies) {
        out.paragraph(format!("COPY --from=copy-{number} {}", quote::copy(&copy.source, &copy.path)))
            .blame([entry]);
    }
}

/// The `FROM` of the image that an entry copies from. Without the platform, an arm64 laptop would copy a binary that
/// an amd64 base cannot run.
fn stage_of(class: &Class, copy: &CopiedPath) -> String {
    from(&copy.pinned(class), copy.platform.as_deref().or(class.manifest.platform.as_deref()))
}

/// Pairs each entry with its stage, which is numbered by its first use.
fn numbered_stages(class: &Class) -> impl Iterator<Item = (Entry, usize, String)> {
    let mut numbers = HashMap::new();
    Kind::Copies.numbered(&class.manifest.copies).map(move |(entry, copy)| {
        let stage = stage_of(class, copy);
        let next = numbers.len() + 1;
        (entry, *numbers.entry(stage.clone()).or_insert(next), stage)
    })
}

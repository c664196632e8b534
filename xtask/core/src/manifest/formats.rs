//! The forms in which a release's layers are published, and the files that a lazy start reads first.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::oci::paths;

/// How a node gets the layers.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum LayerFormat {
    Gzip,
    Soci,
    Zstd,
    Erofs,
}

impl LayerFormat {
    /// The format's name in a manifest.
    pub fn name(self) -> String {
        crate::support::json::word(&self)
    }

    /// What a node must have to use this format, in words.
    pub fn node_needs(self) -> &'static str {
        match self {
            Self::Gzip => "nothing",
            Self::Soci => "containerd with the SOCI snapshotter as its CRI snapshotter",
            Self::Zstd => {
                "containerd 1.5, and the image named by that format's own digest, which `images` prints"
            }
            Self::Erofs => {
                "containerd 2.1.4 with the erofs snapshotter and differ, and the image named by that format's own digest, which `images` prints"
            }
        }
    }
}

/// The path of a class's list of hot files.
pub fn hot_path(class: &str) -> String {
    format!("manifests/{class}.hot")
}

/// Reads a list of hot files. It has one absolute path to a line, in the order in which they are read.
pub fn parse_hot(text: &str) -> Vec<String> {
    text.lines().map(str::trim).filter(|line| line.starts_with('/')).map(paths::clean).collect()
}

//! An overlay's hash. Every operator's tag depends on it, so it never changes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::Value;

use super::Class;
use crate::oci::sha256_hex;
use crate::support::json;

/// The entries that an operator adds on top of a published image.
#[derive(Debug, Clone)]
pub struct Overlay {
    pub entries: Class,
    /// What its `files` are relative to.
    pub folder: PathBuf,
    /// All 64 digits.
    pub hash: String,
}

/// What a `source` holds: a file's sum or, for a folder, a mark for each path in it.
#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum Content {
    File(String),
    Folder(BTreeMap<String, String>),
}

impl Overlay {
    /// The tag of the image with this overlay on it.
    pub fn tag(&self, version: &str) -> String {
        format!("{version}-{:.6}", self.hash)
    }
}

/// The hash of an overlay and the files that it names. `written` has its includes merged in, and no defaults added.
pub fn hash(mut written: Value, contents: &BTreeMap<String, Content>) -> String {
    for file in written.get_mut("files").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(content) = file["source"].as_str().and_then(|source| contents.get(source)) {
            file["content"] = json::value(content);
        }
    }
    for certificate in written.get_mut("certificates").and_then(Value::as_array_mut).into_iter().flatten() {
        *certificate = serde_json::json!({ "source": certificate, "content": certificate.as_str().and_then(|source| contents.get(source)) });
    }
    written.sort_all_objects();
    sha256_hex(written.to_string())
}

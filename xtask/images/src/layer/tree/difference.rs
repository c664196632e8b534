//! The layer between two trees, and the same difference in words.

use std::collections::BTreeSet;

use sandcast_core::oci::paths;
use serde::Serialize;

use super::{File, Node};
use crate::layer::{Hidden, Layer, Tree};

/// One path or setting in which two images differ.
#[derive(Debug, Clone, Serialize)]
pub struct Difference {
    pub path: String,
    pub what: &'static str,
    pub cause: &'static str,
}

/// The layer that turns one tree into the other, in the order of its paths.
pub fn difference(old: &Tree<File>, new: &Tree<File>) -> Layer<File> {
    // What was in a folder that is gone, or is no folder any more, goes with it.
    let is_kept =
        |folder: &str| new.files.get(folder).map_or(!old.files.contains_key(folder), File::is_folder);
    let gone = old.files.keys().filter(|path| !new.files.contains_key(*path));
    let deleted: Vec<&String> = gone.filter(|path| paths::ancestors(path).skip(1).all(is_kept)).collect();
    let changed =
        new.files.iter().filter(|(path, file)| old.files.get(*path) != Some(file)).map(|(path, _)| path);
    // With the folders above them, which an engine would otherwise make with modes of its own.
    let written: BTreeSet<&str> =
        changed.chain(deleted.clone()).flat_map(|path| paths::ancestors(path)).collect();
    let entries =
        written.into_iter().filter_map(|path| Some((path.to_owned(), new.files.get(path)?.clone())));
    let hidden = deleted.into_iter().map(|path| Hidden { path: path.clone(), with_itself: true });
    Layer::new(entries.collect(), hidden.collect())
}

/// Finds every path at which two trees differ, with the likely cause.
pub fn compare(first: &Tree<File>, second: &Tree<File>) -> Vec<Difference> {
    let paths: BTreeSet<&String> = first.files.keys().chain(second.files.keys()).collect();
    let differences = paths.into_iter().filter_map(|path| {
        let what = match (first.files.get(path), second.files.get(path)) {
            (Some(a), Some(b)) if a == b => return None,
            (Some(a), Some(b)) if a.facts == b.facts => "time",
            (Some(a), Some(b)) if a.facts.digest != b.facts.digest => "content",
            (Some(_), Some(_)) => "mode, owner or link",
            (Some(_), None) => "only in the first",
            (None, _) => "only in the second",
        };
        let path = format!("/{path}");
        Some(Difference { cause: likely_cause(&path, what), path, what })
    });
    differences.collect()
}

fn likely_cause(path: &str, what: &str) -> &'static str {
    match path {
        _ if what == "time" => "one of the images was not published by sandcast, which fixes every time",
        _ if path.ends_with(".pyc") => {
            "Python compiled it with a random seed: set PYTHONHASHSEED in the step"
        }
        _ if path.starts_with("/var/lib/dpkg") || path.starts_with("/usr/share/doc") => {
            "apt installed other versions: lock the class"
        }
        _ if path.contains("/node_modules/") || path.contains("-packages/") => {
            "npm or pip chose other versions, or an install script is not repeatable"
        }
        _ if path.contains("cache") || path.starts_with("/tmp/") || path.ends_with(".log") => {
            "a cache, log or temporary file that a step or check leaves behind"
        }
        _ if ["key", ".pem", "cacerts", "shadow"].iter().any(|word| path.contains(word)) => {
            "a key or salt that is made at install time"
        }
        _ => "a step or an install script writes the time or something random, or the class has no lock",
    }
}

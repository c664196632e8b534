//! The bases that sandcast has loaded. The engine does not say when an image was last used, so the cache notes it.

use super::Engine;
use crate::host::cache::{self, Cached};
use crate::host::home::cache_key;
use crate::support::Result;

pub const NOTES: &str = "bases";

impl Engine {
    pub fn note_base(&self, name: &str) {
        self.home.remember(&cache_key(NOTES, &name), &name);
    }

    /// The names of those that this engine still has.
    pub fn noted_bases(&self) -> Result<Vec<Cached<String>>> {
        let mut bases = Vec::new();
        for note in cache::files_in(&self.home.cache(NOTES)?)? {
            let (used, name) = (
                fs_err::metadata(&note.what)?.modified()?,
                serde_json::from_slice::<String>(&fs_err::read(&note.what)?),
            );
            if let Ok(name) = name
                && let Some(image) = self.find_image(&name)?
            {
                bases.push(Cached { what: name, bytes: image.size_bytes, used });
            }
        }
        Ok(bases)
    }
}

//! The bases that sandcast has loaded. The engine does not say when an image was last used, so the cache notes it.

use sandcast_core::host::cache;
use sandcast_core::host::cache::Cached;
use sandcast_core::host::home::cache_key;
use sandcast_core::support::Result;

use super::Engine;

pub const NOTES: &str = "bases";

impl Engine {
    /// Notes that sandcast has loaded this base, so that `prune` may remove it.
    pub fn note_base(&self, name: &str) {
        self.home.remember(&cache_key(NOTES, &name), &name);
    }

    /// The names of those that this engine still has.
    pub fn noted_bases(&self) -> Result<Vec<Cached<String>>> {
        let mut bases = Vec::new();
        for note in cache::files_in(&self.home.cache(NOTES)?)? {
            let used = fs_err::metadata(&note.what)?.modified()?;
            let name = serde_json::from_slice::<String>(&fs_err::read(&note.what)?);
            if let Ok(name) = name
                && let Some(image) = self.find_image(&name)?
            {
                bases.push(Cached { what: name, bytes: image.size_bytes, used });
            }
        }
        Ok(bases)
    }
}

//! Where registries have the images and snapshots that sandboxes start from.

use sandcast_core::oci::Digest;
use sandcast_core::support::Result;

use super::{NONE, Store};

impl Store {
    /// Notes that a registry has this image, under a reference by digest.
    pub fn note_place(&self, id: &Digest, reference: &str) -> Result<()> {
        self.change("INSERT INTO places VALUES (?, ?) ON CONFLICT DO NOTHING", [id.as_str(), reference])
    }

    /// Forgets a reference that was deleted from its registry.
    pub fn forget_place(&self, reference: &str) -> Result<()> {
        self.change("DELETE FROM places WHERE reference = ?", [reference])
    }

    /// The references under which registries have this image.
    pub fn places(&self, id: &Digest) -> Result<Vec<String>> {
        self.all("SELECT json_quote(reference) FROM places WHERE id = ? ORDER BY reference", [id.as_str()])
    }

    /// Every image that a registry has, with its reference.
    pub fn all_places(&self) -> Result<Vec<(Digest, String)>> {
        self.all("SELECT json_array(id, reference) FROM places ORDER BY reference", NONE)
    }
}

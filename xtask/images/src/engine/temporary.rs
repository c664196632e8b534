//! Names for images that are needed only during one call. Each says when it was made, so that `prune` can
//! take those that a killed call left.

use sandcast_core::host::Undo;
use sandcast_core::oci::OWN_NAMES;
use sandcast_core::support::Result;

use super::Engine;

/// Where a cold start's samples are pulled from, in whichever registry serves them.
pub const SAMPLES: &str = "sandcast-cold-start";
const STALE_SECONDS: i64 = 86_400;

/// A tag that no other image has.
pub fn fresh_tag() -> String {
    format!("{}-{}", jiff::Timestamp::now().as_second(), sandcast_core::host::unique_id())
}

impl Engine {
    /// A name for an image that is about to be made. With the guard the image goes too, unless it has another.
    pub fn temporary_name(&self) -> (String, Undo) {
        let name = format!("{OWN_NAMES}/passing:{}", fresh_tag());
        (name.clone(), self.remove_later(&name))
    }

    pub fn stale_temporary_names(&self) -> Result<Vec<String>> {
        let listed = self.read(&["images", "--format={{.Repository}}:{{.Tag}}"])?;
        let oldest = jiff::Timestamp::now().as_second() - STALE_SECONDS;
        let stale = listed.lines().filter(|name| made_at(name).is_some_and(|made| made < oldest));
        Ok(stale.map(str::to_owned).collect())
    }
}

/// When a temporary image was made, by its name. Any other name gives `None`.
fn made_at(name: &str) -> Option<i64> {
    let (repository, tag) = name.rsplit_once(':')?;
    let ((OWN_NAMES, "passing") | (_, SAMPLES)) = repository.rsplit_once('/')? else { return None };
    tag.split_once('-')?.0.parse().ok()
}

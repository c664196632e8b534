//! Names for images that are needed only during one call. Each says when it was made, so that `prune` can
//! take those that a killed call left.

use super::Engine;
use crate::host::undo::Undo;
use crate::oci::{Digest, OWN_NAMES};
use crate::support::diagnostic::Result;

/// Where a cold start's samples are pulled from, in whichever registry serves them.
pub const SAMPLES: &str = "sandcast-cold-start";
const STALE_SECONDS: i64 = 86_400;

/// A tag that no other image has.
pub fn fresh_tag() -> String {
    format!("{}-{}", jiff::Timestamp::now().as_second(), crate::host::unique_id())
}

impl Engine {
    /// A name for an image that is about to be made. With the guard the image goes too, unless it has another.
    pub(super) fn passing_name(&self) -> (String, Undo) {
        let name = format!("{OWN_NAMES}/passing:{}", fresh_tag());
        (name.clone(), self.remove_later(&name))
    }

    /// Makes an image with no tag go when the guard is dropped.
    pub fn hold(&self, image: &Digest) -> Result<Undo> {
        let (name, remove) = self.passing_name();
        self.tag(image, &name).map(|()| remove)
    }

    pub fn stale_passing_names(&self) -> Result<Vec<String>> {
        let listed = self.read(&["images", "--format={{.Repository}}:{{.Tag}}"])?;
        let oldest = jiff::Timestamp::now().as_second() - STALE_SECONDS;
        Ok(listed
            .lines()
            .filter(|name| made_at(name).is_some_and(|made| made < oldest))
            .map(str::to_owned)
            .collect())
    }
}

/// `None` for a name that is not a passing one.
fn made_at(name: &str) -> Option<i64> {
    let (repository, tag) = name.rsplit_once(':')?;
    let ((OWN_NAMES, "passing") | (_, SAMPLES)) = repository.rsplit_once('/')? else { return None };
    tag.split_once('-')?.0.parse().ok()
}

//! Holding the cache to its size.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::files;
use crate::support::{Result, units, usage};

const VARIABLE: &str = "SANDCAST_CACHE_SIZE";
const DEFAULT_SIZE: &str = "10GB";

/// One item of a cache, with its size and the time of its last use.
pub struct Cached<T> {
    pub what: T,
    pub bytes: u64,
    pub used: SystemTime,
}

impl<T> Cached<T> {
    /// The same size and time for another form of the item.
    pub fn map<U>(self, change: impl Fn(T) -> U) -> Cached<U> {
        Cached { what: change(self.what), bytes: self.bytes, used: self.used }
    }
}

/// The most bytes that the cache may hold.
pub fn size() -> Result<u64> {
    let given = std::env::var(VARIABLE).ok().filter(|text| !text.is_empty());
    units::parse_size(given.as_deref().unwrap_or(DEFAULT_SIZE))
        .map_err(|hint| usage(format!("{VARIABLE} is not a size"), hint))
}

/// Lists the files of a cache folder. Other calls may be changing the folder, so a file that has gone is passed over.
pub fn files_in(folder: &Path) -> Result<Vec<Cached<PathBuf>>> {
    let found = files::names_in(folder)?.into_iter().filter_map(|name| {
        let about = folder.join(&name).metadata().ok().filter(|about| about.is_file())?;
        let what = folder.join(name);
        Some(Cached { what, bytes: about.len(), used: about.accessed().ok()?.max(about.modified().ok()?) })
    });
    Ok(found.collect())
}

/// What must go, those used longest ago, for the rest to fit.
pub fn surplus<T>(mut all: Vec<Cached<T>>, size: u64) -> Vec<Cached<T>> {
    all.sort_by_key(|one| std::cmp::Reverse(one.used));
    let mut total = 0;
    all.retain(|one| {
        total += one.bytes;
        total > size
    });
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_used_longest_ago_goes_first() {
        let going = |size| {
            let all = [("b", 2), ("a", 1), ("c", 3)].map(|(what, second)| Cached {
                what,
                bytes: 10,
                used: SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(second),
            });
            String::from_iter(surplus(all.into(), size).iter().map(|one| one.what))
        };
        assert_eq!([30, 29, 10, 0].map(going), ["", "a", "ba", "cba"]);
    }
}

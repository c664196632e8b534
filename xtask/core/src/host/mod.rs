//! The machine that sandcast runs on: its files, processes, threads and terminal.

pub mod address;
pub mod cache;
pub mod cargo;
pub mod files;
pub mod git;
pub mod home;
pub mod mirror;
mod output;
pub mod parallel;
pub mod process;
pub mod proxy;
pub mod root;
mod scratch;
pub mod shell;
pub mod site;
pub mod terminal;
pub mod undo;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use home::Home;
pub use output::Output;
pub use process::{Echo, Process};
pub use root::{Root, Synced};
pub use scratch::Scratch;
pub use undo::Undo;

/// The longest distance from now. A time that is farther away might not have a year of four digits.
const FARTHEST: Duration = Duration::from_secs(1000 * 365 * 86_400);

/// Makes sixteen hex digits that no other call, here or on another machine, is likely to make.
pub fn unique_id() -> String {
    format!("{:016x}", getrandom::u64().expect("the system has a source of randomness"))
}

/// Bytes that nobody can guess.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

/// The time in UTC, to the millisecond. Such times sort as text.
pub fn now() -> String {
    written(SystemTime::now())
}

/// The time that was this long ago, written as by [`now`].
pub fn time_ago(distance: Duration) -> String {
    written(SystemTime::now() - distance.min(FARTHEST))
}

/// The time that is this far ahead, written as by [`now`].
pub fn time_from_now(distance: Duration) -> String {
    written(SystemTime::now() + distance.min(FARTHEST))
}

/// Writes a time in RFC 3339, to the millisecond. One before 1970 counts as the start of that year.
fn written(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time.max(UNIX_EPOCH)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_sort_as_text_however_far_away() {
        assert_eq!(time_ago(Duration::MAX), "1970-01-01T00:00:00.000Z");
        assert!([time_ago(Duration::from_secs(1)), now(), time_from_now(Duration::MAX)].is_sorted());
    }
}

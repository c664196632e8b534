//! The machine that sandcast runs on: its files, processes, threads and terminal.

pub mod address;
pub mod cache;
pub mod conda;
pub mod files;
pub mod git;
pub mod home;
pub mod parallel;
pub mod process;
pub mod proxy;
pub mod root;
pub mod terminal;
pub mod undo;

pub use files::Scratch;
pub use home::Home;
pub use process::{Command, Output};
pub use root::{Root, Synced};
pub use undo::Undo;

/// Sixteen hex digits that no other call, here or on another machine, is likely to give.
pub fn unique_id() -> String {
    format!("{:016x}", getrandom::u64().expect("the system has a source of randomness"))
}

/// In UTC, to the millisecond, so that times sort as text.
pub fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

/// As [`now`] writes it, and held to the years that it can write.
pub fn time_from_now(distance: std::time::Duration, is_ahead: bool) -> String {
    let distance = distance.min(std::time::Duration::from_secs(1000 * 365 * 86_400));
    let now = jiff::Timestamp::now();
    format!("{:.3}", if is_ahead { now + distance } else { now - distance })
}

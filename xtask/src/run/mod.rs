//! Runs: one `RunSpec` to a container and a record, snapshots on top, and the store that remembers them.

pub mod branch;
pub mod caches;
pub mod changes;
pub mod clean_room;
pub mod conditions;
pub mod git_folder;
pub mod going;
pub mod import;
pub mod kept;
pub mod launch;
pub mod log;
pub mod network;
pub mod pool;
pub mod prepared;
pub mod prune;
pub mod record;
pub mod replay;
pub mod retention;
pub mod save;
pub mod secrets;
pub mod snapshot;
pub mod spec;
pub mod start;
pub mod store;
pub mod subject;
pub mod tables;
pub mod unsaved;
pub mod upper;
pub mod verify;
pub mod workspace;

pub use record::Record;
pub use store::Store;

//! Short recipes on the service: `run`, `sandbox`, `replay`, `prepare`, `verify`, pools, records and `prune`.

pub mod caches;
pub mod clean_room;
pub mod command;
pub mod import;
mod job;
pub mod observe;
pub mod past_images;
pub mod pool;
pub mod prepared;
pub mod prune;
pub mod records;
pub mod replay;
pub mod retention;
pub mod sandbox;
pub mod setup;
mod source;
pub mod transcript;
pub mod verify;
pub mod wait;

pub use source::Source;

use crate::sandbox::Variables;
use crate::service::Console;

/// What a recipe gets from the command line besides its own arguments.
pub struct Caller<'a> {
    pub variables: Variables,
    pub console: &'a dyn Console,
}

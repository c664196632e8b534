//! The steps that several commands share. Here, and in `commands`, the other modules are joined.

pub mod building;
pub mod checking;
pub mod configs;
pub mod context;
pub mod editing;
pub mod locking;
pub mod measuring;
mod outcome;
pub mod running;
pub mod site;

pub use context::Context;
pub use outcome::Outcome;

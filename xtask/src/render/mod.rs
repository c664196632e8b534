//! Text that sandcast generates. Everything here is a pure function of its arguments.

mod apt;
mod commands;
mod dockerfile;
mod downloads;
mod files;
pub mod generated;
mod languages;
mod layout;
pub mod lock_files;
pub mod locked;
pub mod quote;
mod tail;
pub mod targets;

pub use dockerfile::{Inherited, dockerfile, dockerfile_for, overlay_dockerfile};
pub use layout::{Instruction, Rendered};

#[cfg(test)]
mod tests;

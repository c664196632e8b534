//! The layers of an image: their tar entries, the file tree that they make, and the tables that SOCI keeps of them.

pub mod config;
pub mod entries;
mod hashing;
pub mod soci;
pub mod tree;

pub use hashing::Hashing;
pub use tree::{Facts, Hidden, Layer, Tree};

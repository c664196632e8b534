//! Dockerfiles: reading them, finding what floats in them, writing them, and carrying one over into a manifest.

pub mod import;
pub mod parse;
pub mod pins;
pub mod render;

pub use import::{BuildContext, ContextFile};

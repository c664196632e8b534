//! Dockerfiles: reading them, finding what floats in them, and writing them.

pub mod parse;
pub mod pins;
pub mod render;

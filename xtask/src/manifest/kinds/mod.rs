//! x

pub mod apt;
pub mod binary;
pub mod file;
pub mod pip;

//! The half of sandcast that makes images: it builds a class, shows what is inside, and publishes it.
//!
//! Each folder imports only from those above it, and the first two touch no file, process, network or clock.

pub mod layer;

pub mod inventory;

pub mod engine;

pub mod image;

pub mod deployment;

pub mod advisories;

pub mod build;

pub mod release;

pub mod cli;

//! sandcast: the container images that coding agents run in, from a short manifest.
//!
//! Data flows one way: read, validate, plan as plain data, act, report. The modules below stand in
//! that order, and each imports only from those above it. The first two tiers touch no file,
//! process, network or clock. `tests/it/tidy.rs` holds both rules; `docs/architecture.md` is the tour.

// 1. Values
mod json;

mod units;

mod paths;

mod diagnostic;

mod source;

mod document;

mod oci;

mod requirement;

mod lockfile;

mod manifest;

mod settings;

mod recipe;

mod measurement;

mod record;

// 2. Pure functions of those values
mod dockerfile;

mod lint;

mod render;

mod import;

mod inventory;

mod layers;

mod attest;

mod plan;

mod report;

// 3. Effects
mod host;

mod folder;

mod project;

mod overlay_file;

mod build_context;

mod registry;

mod engine;

mod image;

mod resolve;

mod publish;

mod instrument;

mod store;

// 4. Wiring
mod workflow;

mod commands;

mod cli;

#[cfg(any(test, fuzzing))]
pub mod fuzz;

pub use cli::main;

/// The settings of every property test: the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

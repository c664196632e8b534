//! sandcast: the container images that coding agents run in, from a short manifest.
//!
//! Data flows one way: read, validate, plan as plain data, act, report. Each folder imports only from
//! those above it, and the first five touch no file, process, network or clock. `tests/it/tidy.rs` holds
//! both rules; `docs/architecture.md` is the tour.

mod support;

mod oci;

mod manifest;

mod dockerfile;

mod inventory;

mod host;

mod engine;

mod image;

mod project;

mod build;

mod cold_start;

mod run;

mod release;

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

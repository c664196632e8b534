//! The core of sandcast: manifests, the Dockerfiles that they render to, and every check that needs no engine
//! and no network.
//!
//! Each folder imports only from those above it, and the first four touch no file, process, network or clock.
//! `xtask/tests/it/tidy.rs` holds both rules; `docs/architecture.md` is the tour.

pub mod support;

pub mod oci;

pub mod manifest;

pub mod dockerfile;

pub mod host;

pub mod project;

pub mod cli;

/// The settings of every property test: this many cases, and the same ones on every run.
#[macro_export]
macro_rules! seeded {
    ($cases:expr) => {
        proptest::test_runner::Config {
            cases: $cases,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        }
    };
}

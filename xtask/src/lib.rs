//! The whole of sandcast: its command line, and what `sandcast-core` and `sandcast-images` leave to it.
//!
//! Data flows one way: read, validate, plan as plain data, act, report. Each folder imports only from
//! those above it. `tests/it/tidy.rs` holds that rule; `docs/architecture.md` is the tour.

pub mod sandbox;

mod egress;

pub mod backend;

mod store;

mod workspace;

mod service;

mod run;

mod authoring;

mod agent;

mod serve;

mod mcp;

mod doctor;

mod cold_start;

mod cli;

#[cfg(any(test, fuzzing))]
pub mod fuzz;

pub use cli::main;

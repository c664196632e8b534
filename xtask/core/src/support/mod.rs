//! What every folder uses: diagnostics, places in files, JSON and TOML as one tree, units and tables.

pub mod diagnostic;
pub mod document;
pub mod generated;
pub mod json;
pub mod quote;
pub mod source;
pub mod table;
pub mod text;
pub mod units;

pub use diagnostic::{Code, Diagnostic, Exit, Failure, Location, Result, Verdict, usage};
pub use document::{Node, did_you_mean};
pub use generated::Generated;
pub use source::Source;
pub use table::Table;
pub use text::printable;
pub use units::{count, size};

pub use crate::problem;

//! One file for each verb: load, plan, act, and hand back an [`Outcome`].

pub mod add;
mod building;
pub mod check;
pub mod check_image;
pub mod cold_start;
mod context;
pub mod copy;
pub mod diff;
mod editing;
pub mod fit;
pub mod html_report;
pub mod images;
pub mod import;
pub mod init;
pub mod inspect;
pub mod lock;
mod locking;
mod measuring;
pub mod new;
mod outcome;
pub mod pins;
pub mod plan;
pub mod remove;
pub mod render;
pub mod reproduce;
pub mod sbom;
pub mod schema;
mod site;
pub mod vendor;
pub mod why;

pub use context::Context;
pub use outcome::Outcome;

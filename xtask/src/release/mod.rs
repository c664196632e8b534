//! Making a registry hold the images of an installation, and the configs that deploy them.

pub mod attest;
pub mod cloudflare;
pub mod configs;
pub mod delta_limits;
pub mod plan;
pub mod targets;

//! Making a registry hold the images of an installation, and the configs that deploy them.

pub mod attest;
pub mod built;
pub mod cloudflare;
pub mod configs;
pub mod delta;
pub mod delta_limits;
pub mod derive;
pub mod parts;
pub mod plan;
pub mod publish;
pub mod targets;
pub mod upload;

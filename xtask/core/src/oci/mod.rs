//! The vocabulary of the OCI specifications: digests, references, platforms and documents.

mod digest;
pub mod document;
pub mod paths;
mod platform;
mod reference;
pub mod user;

pub use digest::{Digest, is_sha256_hex, sha256_hex};
pub use document::{Descriptor, ImageConfig, ImageManifest, RawManifest};
pub use platform::{ARCHITECTURES, Platform};
pub use reference::{OWN_NAMES, Reference, is_loopback, is_namespace, is_repository, is_tag};

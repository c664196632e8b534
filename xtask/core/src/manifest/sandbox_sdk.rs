//! What a manifest takes from Cloudflare's Sandbox SDK: up to 0.12 its base, and from 1.0 at most one program.

use super::Manifest;
use crate::oci::Reference;

pub const PACKAGE: &str = "@cloudflare/sandbox";
pub const SHIM: &str = "/usr/local/bin/sandbox-shim";

/// The major version and the tag, if this is the SDK's image.
pub fn release_of(image: &str) -> Option<(u32, String)> {
    let tag = Reference::parse(image).filter(|image| image.repository() == "cloudflare/sandbox")?.tag?;
    Some((tag.split(['.', '-']).next()?.parse().ok()?, tag))
}

/// Whether this is Cloudflare's base image for Sandbox SDK 0.x.
pub fn is_old_base(image: &str) -> bool {
    release_of(image).is_some_and(|(major, _)| major == 0)
}

/// The index in `copies`, and the tag.
pub fn shim(manifest: &Manifest) -> Option<(usize, String)> {
    let releases = manifest
        .copies
        .iter()
        .enumerate()
        .filter_map(|(index, copy)| Some((index, release_of(&copy.image)?)));
    releases.filter(|(_, (major, _))| *major > 0).map(|(index, (_, tag))| (index, tag)).next()
}

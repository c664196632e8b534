//! Statements about an image for other tools to read. None looks at the clock, so the same image
//! always gives the same bytes.

mod cyclonedx;
mod spdx;

pub use cyclonedx::cyclonedx;
use packageurl::PackageUrl;
use sandcast_core::manifest::requirement::normalize_pip_name;
use sandcast_core::support::{Result, json};
pub use spdx::spdx;

use super::{Inspection, Package, PackageKind, Source};
use crate::layer::entries::past_limit;

/// A statement is built in memory, at some kilobytes for each.
const MAX_PACKAGES: usize = 50_000;
pub const TOOL_VERSION: &str = env!("CARGO_PKG_VERSION");

/// Fails for an image with more packages than a bill of materials may hold.
pub fn refuse_if_too_many(inspection: &Inspection) -> Result<()> {
    match inspection.inventory.packages.len() {
        ..=MAX_PACKAGES => Ok(()),
        count => Err(past_limit(format!(
            "the image has {count} packages, and a statement holds up to {MAX_PACKAGES}"
        ))),
    }
}

/// The image's name in a bill of materials. An image is named by what it says it is and by its id: the same from a
/// registry, an engine or a file.
fn subject_name(inspection: &Inspection) -> &str {
    inspection.class.as_deref().unwrap_or("image")
}

/// The image's own time, to the second, in UTC.
fn timestamp(inspection: &Inspection) -> String {
    let created = inspection.created.as_deref().and_then(|text| text.parse::<jiff::Timestamp>().ok());
    created.unwrap_or_default().max(jiff::Timestamp::UNIX_EPOCH).strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// Letters, digits, dots and hyphens only. The number keeps `libx++1` apart from `libx--1`.
fn identifier(index: usize, package: &Package) -> String {
    let name = package.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    format!("{}-{name}-{index}", json::word(&package.kind))
}

pub fn purl(package: &Package, inspection: &Inspection) -> Option<String> {
    let distribution = inspection.inventory.distribution.as_ref();
    let (kind, namespace, name) = match (package.kind, package.name.split_once('/')) {
        (PackageKind::Apt, _) => {
            ("deb", Some(distribution.map_or("debian", |(id, _)| id)), package.name.clone())
        }
        (PackageKind::Pip, _) => ("pypi", None, normalize_pip_name(&package.name)),
        (PackageKind::Npm, Some((scope, name))) => ("npm", Some(scope), name.to_owned()),
        (PackageKind::Npm, None) => ("npm", None, package.name.clone()),
        (PackageKind::Conda, _) => ("conda", None, package.name.clone()),
        (PackageKind::Binary, _) => ("generic", None, package.name.clone()),
    };
    let mut purl = PackageUrl::new(kind, name).ok()?;
    purl.with_version(package.version.as_str()).ok()?;
    if let Some(namespace) = namespace {
        purl.with_namespace(namespace).ok()?;
    }
    if package.kind == PackageKind::Apt {
        purl.add_qualifier("arch", package.arch.as_str()).ok()?;
        if let Some(Source { name, version }) = &package.source
            && (name, version) != (&package.name, &package.version)
        {
            purl.add_qualifier(
                "upstream",
                if *version == package.version { name.clone() } else { format!("{name}@{version}") },
            )
            .ok()?;
        }
        if let Some((id, version)) = distribution {
            purl.add_qualifier("distro", format!("{id}-{version}")).ok()?;
        }
    }
    if let Some((_, sum)) = &package.download {
        purl.add_qualifier("checksum", format!("sha256:{sum}")).ok()?;
    }
    Some(purl.to_string())
}

/// The stated licence, if it is a valid SPDX expression. Debian's short names often are not.
fn license_expression(package: &Package) -> Option<&str> {
    let is_valid = |text: &&str| {
        !text.contains("Ref-") && !text.contains('+') && ::spdx::Expression::parse(text).is_ok()
    };
    package.license.as_deref().filter(is_valid)
}

/// The `agent` block: each item's list, name and version, and an identifier.
fn agent_items(inspection: &Inspection) -> Vec<(&'static str, &str, Option<&str>, String)> {
    let lists = inspection.recipe.iter().flat_map(|recipe| recipe.manifest.agent.lists());
    let items = lists.flat_map(|(list, items)| {
        items
            .iter()
            .enumerate()
            .map(move |(index, item)| (list, item.parts().0, item.parts().1, format!("agent-{list}-{index}")))
    });
    items.collect()
}

//! Reading an image from where the engine would pull it.

use sandcast_core::oci::Reference;
use serde_json::Value;

use super::Repository;
use crate::image::Context;

impl Context {
    /// The first of the engine's mirrors that has the image, or else its own registry.
    /// Only for what is read: a mirror may lag, so it never says what a destination holds.
    pub fn source(&self, reference: &Reference) -> Repository {
        let has_mirrors = reference.registry() == "docker.io" || self.engine.is_podman();
        // An operator may have no engine.
        let about = has_mirrors.then(|| self.engine.about().ok()).flatten();
        let names = about.map(|about| mirrored(about, reference)).unwrap_or_default();
        let mut mirrors = names
            .into_iter()
            .map(|name| self.registries.repository(&Reference { name, ..reference.clone() }));
        let found = mirrors.find(|mirror| mirror.manifest(reference.selector()).is_ok());
        found.unwrap_or_else(|| self.registries.repository(reference))
    }
}

/// The repository's names on the mirrors that `docker info` or `podman info` lists.
fn mirrored(about: &Value, reference: &Reference) -> Vec<String> {
    let path = reference.repository();
    let of_docker = about["RegistryConfig"]["Mirrors"].as_array().into_iter().flatten().filter_map(|url| {
        Some(format!("{}/{path}", url.as_str()?.split_once("://")?.1.trim_end_matches('/')))
    });
    let whole = format!("{}/{path}", reference.registry());
    let routes = about["registries"].as_object().into_iter().flatten();
    let of_podman = routes.flat_map(|(prefix, route)| {
        let rest = whole.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let places = route["Mirrors"].as_array().into_iter().flatten().chain([route]);
        places.filter_map(move |place| Some(format!("{}{}", place["Location"].as_str()?, rest?)))
    });
    of_docker.chain(of_podman).filter(|name| *name != whole).collect()
}

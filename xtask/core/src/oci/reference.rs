//! Image references as they were written: a missing tag stays missing.

use std::fmt;
use std::net::IpAddr;

use super::Digest;

/// What sandcast's own tags start with. No registry has this name.
pub const OWN_NAMES: &str = "sandcast.local";
const DEFAULT_REGISTRY: &str = "docker.io";

/// An image's name, with its tag and digest where those were written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    /// The registry, if one was written, and the repository.
    pub name: String,
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

impl Reference {
    /// Reads `NAME[:TAG][@DIGEST]`. A missing tag stays missing.
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, digest) = match text.split_once('@') {
            Some((rest, digest)) => (rest, Some(Digest::parse(digest)?)),
            None => (text, None),
        };
        // A colon before the last slash belongs to a port.
        let (name, tag) = match rest.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (rest, None),
        };
        let (host, path) = split_host(name);
        let host_is_sound =
            host.is_none_or(|host| host.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c)));
        let reference = Self { name: name.to_owned(), tag: tag.map(str::to_owned), digest };
        if host_is_sound && is_repository(path) && tag.is_none_or(is_tag) { Some(reference) } else { None }
    }

    /// Whether the name alone decides too little: no digest, and no tag but `latest`.
    pub fn floats(&self) -> bool {
        self.digest.is_none() && self.tag.as_deref().is_none_or(|tag| tag == "latest")
    }

    /// The registry's host, which is Docker Hub's if none was written.
    pub fn registry(&self) -> &str {
        split_host(&self.name).0.filter(|host| *host != "index.docker.io").unwrap_or(DEFAULT_REGISTRY)
    }

    /// The repository's path in its registry.
    pub fn repository(&self) -> String {
        let path = split_host(&self.name).1;
        let official = self.registry() == DEFAULT_REGISTRY && !path.contains('/');
        if official { format!("library/{path}") } else { path.to_owned() }
    }

    /// What a registry is asked for. A digest wins over a tag.
    pub fn selector(&self) -> &str {
        self.digest.as_ref().map(Digest::as_str).or(self.tag.as_deref()).unwrap_or("latest")
    }

    /// The same repository, with only this tag.
    pub fn with_tag(&self, tag: &str) -> Self {
        Self { name: self.name.clone(), tag: Some(tag.to_owned()), digest: None }
    }

    /// The same repository, with only this digest.
    pub fn with_digest(&self, digest: &Digest) -> Self {
        Self { name: self.name.clone(), tag: None, digest: Some(digest.clone()) }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

impl serde::Serialize for Reference {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

fn split_host(name: &str) -> (Option<&str>, &str) {
    match name.split_once('/') {
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (Some(host), path),
        _ => (None, name),
    }
}

/// Whether a registry would take this as a repository's path.
pub fn is_repository(path: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.chars().all(|c| c == '-');
    path.len() <= 255
        && path.split('/').all(|part| {
            part.starts_with(plain) && part.ends_with(plain) && part.split(plain).all(is_separator)
        })
}

/// Whether a registry would take this as a tag.
pub fn is_tag(tag: &str) -> bool {
    (1..=128).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// Whether `host`, with or without a port, is this machine.
pub fn is_loopback(host: &str) -> bool {
    let bare = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => host.split(':').next(),
    };
    bare.is_some_and(|bare| {
        bare == "localhost" || bare.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

/// A registry's host with any path under it, such as `ghcr.io/acme`.
pub fn is_namespace(text: &str) -> bool {
    let text = text.trim_end_matches('/');
    Reference::parse(&format!("{text}/image")).is_some_and(|reference| reference.tag.is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_registry_repository_and_selector() {
        for (text, expected) in [
            ("debian", ("docker.io", "library/debian", "latest")),
            ("acme/base:1.4", ("docker.io", "acme/base", "1.4")),
            ("mirror:5000/base", ("mirror:5000", "base", "latest")),
            ("[::1]:5000/a/b:v1", ("[::1]:5000", "a/b", "v1")),
        ] {
            let reference = Reference::parse(text).unwrap();
            assert_eq!(
                (reference.registry(), reference.repository().as_str(), reference.selector()),
                expected
            );
            assert_eq!(reference.to_string(), text);
        }
    }

    #[test]
    fn a_digest_wins_over_a_tag() {
        let digest = Digest::of("x");
        let reference = Reference::parse(&format!("debian:latest@{digest}")).unwrap();
        assert!(!reference.floats());
        assert_eq!(reference.selector(), digest.as_str());
    }

    #[test]
    fn refuses_what_is_no_reference() {
        for text in ["", "Debian:12", "a b:1", "a:1\nRUN x", "a@sha256:12", "a/../b:1", "a:", "-a:1"] {
            assert_eq!(Reference::parse(text), None, "{text:?}");
        }
    }
}

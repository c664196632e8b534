//! What npm and pip accept as a thing to install, and which of those forms are exact.

use std::str::FromStr;

use crate::oci::is_sha256_hex;

/// What an npm or pip requirement asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Requirement<'a> {
    /// One release from a registry.
    Exact {
        name: &'a str,
        version: &'a str,
    },
    /// A name with no version, a range or a tag.
    Floating {
        name: &'a str,
    },
    /// A repository or an archive by URL; pinned by a commit or a checksum.
    Remote {
        pinned: bool,
    },
    Local,
}

impl<'a> Requirement<'a> {
    /// Reads one argument of `npm install`.
    pub fn npm(spec: &'a str) -> Self {
        // `name@npm:other@1.0.0` and `name@URL` install something else under the name.
        Self::npm_or(spec, |target| Self::npm_or(target, |_| Self::Remote { pinned: false }))
    }

    fn npm_or(spec: &'a str, aliased: impl Fn(&'a str) -> Self) -> Self {
        let is_archive = [".tgz", ".tar.gz", ".tar"].iter().any(|ending| spec.ends_with(ending));
        if spec.starts_with(['.', '/', '~'])
            || ["file:", "link:"].iter().any(|scheme| spec.starts_with(scheme))
        {
            return Self::Local;
        }
        let (name, version) = split_npm(spec);
        if spec.starts_with("git@") || name.contains(':') {
            return Self::Remote { pinned: names_commit(spec, '#') };
        }
        if !is_npm_name(name) {
            // `owner/repository` is shorthand for GitHub; anything deeper is a folder.
            let is_shorthand = name.split('#').next().is_some_and(|path| path.matches('/').count() == 1);
            return if is_shorthand && !is_archive && !name.ends_with('/') {
                Self::Remote { pinned: names_commit(spec, '#') }
            } else {
                Self::Local
            };
        }
        match version {
            None if is_archive => Self::Local,
            None => Self::Floating { name },
            Some(version) if version.contains([':', '/']) => {
                aliased(version.strip_prefix("npm:").unwrap_or(version))
            }
            Some(version) => {
                let version = version.trim_start_matches(['=', 'v']);
                if is_exact_semver(version) { Self::Exact { name, version } } else { Self::Floating { name } }
            }
        }
    }

    /// Reads one argument of `pip install`.
    pub fn pip(spec: &'a str) -> Self {
        let spec = spec.split(';').next().unwrap_or(spec).trim();
        if let Some((scheme, _)) = spec.split_once("://") {
            let checksum = spec.split_once("sha256=").and_then(|(_, rest)| rest.get(..64));
            return if scheme.ends_with("file") {
                Self::Local
            } else {
                Self::Remote { pinned: names_commit(spec, '@') || checksum.is_some_and(is_sha256_hex) }
            };
        }
        let end = spec.find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).unwrap_or(spec.len());
        let (name, mut rest) = spec.split_at(end);
        let is_archive = [".whl", ".tar.gz", ".tgz", ".tar.bz2", ".zip"]
            .iter()
            .any(|ending| spec.ends_with(ending) || name.ends_with(ending));
        if is_archive || spec.contains('/') || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Self::Local;
        }
        if let Some((_extras, after)) = rest.split_once(']') {
            rest = after;
        }
        let exact = rest.trim().trim_matches(['(', ')']).split(',').find_map(|clause| {
            let version = clause.trim().strip_prefix("==")?.trim_start_matches('=').trim();
            pep440_rs::Version::from_str(version).is_ok().then_some(version)
        });
        exact.map_or(Self::Floating { name }, |version| Self::Exact { name, version })
    }

    /// The package's name, if it comes from a registry.
    pub fn name(&self) -> Option<&'a str> {
        match self {
            Self::Exact { name, .. } | Self::Floating { name } => Some(name),
            Self::Remote { .. } | Self::Local => None,
        }
    }
}

/// Splits `name@version`, minding the `@` that opens a scope.
pub fn split_npm(spec: &str) -> (&str, Option<&str>) {
    match spec.char_indices().skip(1).find(|(_, c)| *c == '@') {
        Some((at, _)) => (&spec[..at], Some(&spec[at + 1..])),
        None => (spec, None),
    }
}

pub fn is_npm_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    match name.strip_prefix('@') {
        Some(scoped) => scoped.split_once('/').is_some_and(|(scope, rest)| is_part(scope) && is_part(rest)),
        None => is_part(name),
    }
}

/// Whether this is one version, and no range or tag.
pub fn is_exact_semver(version: &str) -> bool {
    semver::Version::parse(version).is_ok()
}

/// Whether this is a whole commit id.
pub fn is_commit(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The name under which Python compares distributions (PEP 503).
pub fn normalize_pip_name(name: &str) -> String {
    let parts: Vec<&str> = name.split(['-', '_', '.']).filter(|part| !part.is_empty()).collect();
    parts.join("-").to_ascii_lowercase()
}

/// What tells one pip entry from another, whatever its version and extras.
pub fn pip_name(spec: &str) -> String {
    normalize_pip_name(Requirement::pip(spec).name().unwrap_or(spec))
}

/// Splits an apt entry such as `libc6:i386=2.36-9` or `git/bookworm-backports` after its name.
pub fn apt_name(entry: &str) -> &str {
    entry.split([':', '=', '/']).next().unwrap_or(entry)
}

/// The same with the architecture, which tells two packages of one name apart.
pub fn apt_package(entry: &str) -> &str {
    entry.split(['=', '/']).next().unwrap_or(entry)
}

/// Whether `ADD` takes the source for a git repository.
pub fn is_git_url(source: &str) -> bool {
    let address = source.split('#').next().unwrap_or(source);
    address.starts_with("git@") || (address.contains("://") && address.ends_with(".git"))
}

/// Whether text names one commit. An abbreviated commit counts, unless it is all digits, as a date used for a tag
/// would be.
pub fn is_revision(text: &str) -> bool {
    let is_hex = text.len() >= 7 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_commit(text) || (is_hex && text.bytes().any(|byte| byte.is_ascii_alphabetic()))
}

fn names_commit(url: &str, marker: char) -> bool {
    url.split(marker).skip(1).any(|rest| is_revision(rest.split(['#', '&', ':', ' ']).next().unwrap_or(rest)))
}

/// Whether a version has three numbers. With two, Cargo, rustup, mise, conda and gem each take the newest that begins
/// so.
pub fn has_three_numbers(version: &str) -> bool {
    let parts = Vec::from_iter(version.trim_start_matches('v').split('.'));
    parts.len() >= 3
        && parts[..3].iter().all(|part| part.starts_with(|c: char| c.is_ascii_digit()))
        && !version.contains(['*', ','])
}

#[cfg(test)]
mod tests {
    use super::Requirement::{self, *};

    const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

    #[test]
    fn npm_forms() {
        for (spec, expected) in [
            ("@acme/a", Floating { name: "@acme/a" }),
            ("@acme/b@1.2", Floating { name: "@acme/b" }),
            ("@acme/c@1.2.3-rc.1", Exact { name: "@acme/c", version: "1.2.3-rc.1" }),
            ("a@^1.2.3", Floating { name: "a" }),
            ("a@latest", Floating { name: "a" }),
            ("a@v1.2.3", Exact { name: "a", version: "1.2.3" }),
            ("old@npm:a@1.2.3", Exact { name: "a", version: "1.2.3" }),
            (&"a@npm:".repeat(50_000), Remote { pinned: false }),
            ("d.tgz", Local),
            ("./tool", Local),
            ("acme/tool", Remote { pinned: false }),
            ("git@example.test:acme/tool.git#main", Remote { pinned: false }),
            (&format!("github:acme/tool#{COMMIT}"), Remote { pinned: true }),
            ("https://example.test/a.tgz", Remote { pinned: false }),
        ] {
            assert_eq!(Requirement::npm(spec), expected, "{spec}");
        }
    }

    #[test]
    fn pip_forms() {
        for (spec, expected) in [
            ("a==1.*", Floating { name: "a" }),
            ("b==1.4", Exact { name: "b", version: "1.4" }),
            ("a[x,y]==1.4.0", Exact { name: "a", version: "1.4.0" }),
            ("a == 2024.03.07 ; python_version > '3'", Exact { name: "a", version: "2024.03.07" }),
            ("a~=1.4.0", Floating { name: "a" }),
            (".[dev]", Local),
            ("dist/a-1.0-py3-none-any.whl", Local),
            ("git+https://example.test/a.git@main", Remote { pinned: false }),
            (
                &format!("a @ git+ssh://git@example.test/a.git@{COMMIT}#subdirectory=b"),
                Remote { pinned: true },
            ),
        ] {
            assert_eq!(Requirement::pip(spec), expected, "{spec}");
        }
    }
}

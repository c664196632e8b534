//! An entry of `binaries`: a download, what kind it is, and where it goes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::manifest::is_default;

/// A table with `name`, `url` and `sha256`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Binary {
    /// What reports call it. For a `.deb`, the name of the package.
    pub name: String,
    /// What reports give as its version. By default, the one in the URL.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: Option<String>,
    /// An http or https URL, or a table of them by architecture.
    pub url: ByArch,
    /// The SHA-256 of the download, or a table by architecture; `sandcast add CLASS binary URL` records it.
    pub sha256: ByArch,
    /// The one file to take from an archive. Without it, the whole archive is unpacked into `path`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub member: Option<ByArch>,
    /// How many leading folders to drop when a whole tar archive is unpacked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub strip: u32,
    /// Where it goes. By default `/usr/local/bin/<name>`, or `/opt/<name>` for a whole archive.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// What the download is, when the URL's ending does not say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub format: Option<Format>,
}

/// One string, or a table of strings by architecture (`amd64`, `arm64`, …).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum ByArch {
    Any(String),
    Table(BTreeMap<String, String>),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    File,
    Compressed,
    Tar,
    Zip,
    Deb,
}

impl Binary {
    /// The plainest entry for a URL: `…/act_Linux_x86_64.tar.gz` is called `act`.
    pub fn named_after(url: &str, sha256: &str) -> Self {
        let is_detail = |word: &str| {
            word.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit())
                || ["linux", "x86", "x64", "amd64", "arm64", "aarch64", "current"]
                    .contains(&word.to_lowercase().as_str())
        };
        let words = url_file_name(url)
            .split('.')
            .next()
            .unwrap_or_default()
            .split(|c: char| !c.is_ascii_alphanumeric());
        let name =
            words.take_while(|word| !word.is_empty() && !is_detail(word)).collect::<Vec<_>>().join("-");
        let (name, url, sha256) = (
            if name.is_empty() { "download".into() } else { name },
            ByArch::Any(url.into()),
            ByArch::Any(sha256.into()),
        );
        Self { name, version: None, url, sha256, member: None, strip: 0, path: None, format: None }
    }

    pub fn format(&self) -> Format {
        let by_ending = self.url.values().first().map_or(Format::File, |url| Format::of(url));
        match self.format {
            Some(format) => format,
            None if matches!(by_ending, Format::File | Format::Compressed) && self.member.is_some() => {
                Format::Tar
            }
            None => by_ending,
        }
    }

    pub fn is_whole_archive(&self) -> bool {
        matches!(self.format(), Format::Tar | Format::Zip) && self.member.is_none()
    }

    pub fn path(&self) -> String {
        let folder = if self.is_whole_archive() { "/opt" } else { "/usr/local/bin" };
        self.path.clone().unwrap_or_else(|| format!("{folder}/{}", self.name))
    }

    /// The values that can differ by architecture, each with its key.
    pub fn by_arch(&self) -> Vec<(&'static str, &ByArch)> {
        let member = self.member.as_ref().map(|member| ("member", member));
        [("url", &self.url), ("sha256", &self.sha256)].into_iter().chain(member).collect()
    }

    /// The architectures that it is limited to; none if one download serves all.
    pub fn architectures(&self) -> Vec<&str> {
        let first_table = self.by_arch().into_iter().find_map(|(_, value)| value.table());
        first_table.into_iter().flat_map(BTreeMap::keys).map(String::as_str).collect()
    }
}

impl ByArch {
    pub fn get(&self, architecture: &str) -> Option<&str> {
        match self {
            Self::Any(value) => Some(value),
            Self::Table(table) => table.get(architecture).map(String::as_str),
        }
    }

    pub fn table(&self) -> Option<&BTreeMap<String, String>> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    pub fn values(&self) -> Vec<&str> {
        match self {
            Self::Any(value) => vec![value],
            Self::Table(table) => table.values().map(String::as_str).collect(),
        }
    }
}

impl Format {
    pub fn of(url: &str) -> Self {
        match url_ending(url) {
            "deb" => Self::Deb,
            "zip" => Self::Zip,
            "tar" | "tgz" | "txz" | "tbz" | "tbz2" => Self::Tar,
            "gz" | "xz" | "bz2" | "zst" if url_file_name(url).contains(".tar.") => Self::Tar,
            "gz" | "xz" | "bz2" | "zst" => Self::Compressed,
            _ => Self::File,
        }
    }
}

/// What follows the last dot of the file's name, or nothing.
pub fn url_ending(url: &str) -> &str {
    url_file_name(url).rsplit_once('.').map_or("", |(_, ending)| ending)
}

pub fn url_file_name(url: &str) -> &str {
    let path = url.split(['?', '#']).next().unwrap_or(url);
    path.rsplit('/').next().unwrap_or(path)
}

//! `binaries`: a download, what kind it is, and where it goes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Claim, Definition, apt, claims};
use crate::manifest::downloads::{self, FILE, STAGE, fetch, unpacker};
use crate::manifest::instructions::{Rendering, run};
use crate::manifest::locked::Mode;
use crate::manifest::validate::{Rules, is_line, is_relative, quoted};
use crate::manifest::{Kind, Manifest, Rendered, is_default};
use crate::oci::{ARCHITECTURES, Platform};
use crate::support::{Code, did_you_mean, quote};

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
        let stem = url_file_name(url).split('.').next().unwrap_or_default();
        let words = stem.split(|c: char| !c.is_ascii_alphanumeric());
        let name =
            words.take_while(|word| !word.is_empty() && !is_detail(word)).collect::<Vec<_>>().join("-");
        let name = if name.is_empty() { "download".into() } else { name };
        let url = ByArch::Any(url.into());
        let sha256 = ByArch::Any(sha256.into());
        Self { name, version: None, url, sha256, member: None, strip: 0, path: None, format: None }
    }

    /// The format that the entry names, or else the one that its URL shows.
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

    /// Whether all of an archive is unpacked, and not one member.
    pub fn is_whole_archive(&self) -> bool {
        matches!(self.format(), Format::Tar | Format::Zip) && self.member.is_none()
    }

    /// Where it goes in the image.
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
    /// The value for one architecture.
    pub fn get(&self, architecture: &str) -> Option<&str> {
        match self {
            Self::Any(value) => Some(value),
            Self::Table(table) => table.get(architecture).map(String::as_str),
        }
    }

    /// The table by architecture, unless one value is for all.
    pub fn table(&self) -> Option<&BTreeMap<String, String>> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    /// The values for all architectures.
    pub fn values(&self) -> Vec<&str> {
        match self {
            Self::Any(value) => vec![value],
            Self::Table(table) => table.values().map(String::as_str).collect(),
        }
    }
}

impl Format {
    /// The format that a URL's ending shows.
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

/// The last part of a URL's path.
pub fn url_file_name(url: &str) -> &str {
    let path = url.split(['?', '#']).next().unwrap_or(url);
    path.rsplit('/').next().unwrap_or(path)
}

pub const KIND: Definition = Definition {
    noun: Some("binary"),
    validate: |rules, manifest| rules.each("binaries", &manifest.binaries, validate),
    claims: |class| {
        claims(&class.manifest.binaries, |binary| {
            let path = if binary.format() != Format::Deb {
                Some(Claim::path(&binary.path(), binary.is_whole_archive()))
            } else {
                None
            };
            [Claim::named("the binary", &binary.name)].into_iter().chain(path)
        })
    },
    stages: downloads::stage,
    install,
    names: |manifest| manifest.binaries.iter().map(|binary| binary.name.as_str()).collect(),
    ..Definition::PLAIN
};

fn validate(rules: &mut Rules, at: &str, binary: &Binary) {
    rules.name(&format!("{at}/name"), &binary.name);
    binary.url.values().into_iter().for_each(|url| rules.url(&format!("{at}/url"), url));
    let fill = format!("binary {}", quoted(binary.url.values().first().unwrap_or(&"URL")));
    binary.sha256.values().into_iter().for_each(|sum| rules.sha256(&format!("{at}/sha256"), sum, &fill));
    for member in binary.member.iter().flat_map(|member| member.values()) {
        let is_inside = is_line(member) && is_relative(member) && !member.starts_with('-');
        let hint = "write it as `tar -t` lists it";
        rules.require(is_inside, &format!("{at}/member"), member, "a path in an archive", hint);
    }
    if let Some(path) = &binary.path {
        let rule = if binary.is_whole_archive() { Rules::folder } else { Rules::absolute };
        rule(rules, &format!("{at}/path"), path);
    }
    let format = binary.format();
    for (key, is_idle) in [
        ("member", binary.member.is_some() && !matches!(format, Format::Tar | Format::Zip)),
        ("strip", binary.strip > 0 && !(format == Format::Tar && binary.is_whole_archive())),
    ] {
        if is_idle {
            let hint = "`member` is for an archive, and `strip` for a whole tar archive; `format` overrides the URL's ending";
            rules.report(Code::Conflict, &format!("{at}/{key}"), format!("`{key}` does nothing here"), hint);
        }
    }
    // tar tells compressions apart by itself; a single file gets one program for all.
    let differ = |one, other| match format {
        Format::Compressed => url_ending(one) != url_ending(other),
        _ => binary.format.is_none() && Format::of(one) != Format::of(other),
    };
    if binary.url.values().windows(2).any(|pair| differ(pair[0], pair[1])) {
        let hint = "take the same kind of download for each architecture";
        rules.report(Code::Conflict, &format!("{at}/url"), "the URLs are of different kinds".into(), hint);
    }
    validate_architectures(rules, at, binary);
}

fn validate_architectures(rules: &mut Rules, at: &str, binary: &Binary) {
    let known = ARCHITECTURES.map(|(name, _)| name);
    let platforms = rules.class.manifest.named_platforms();
    let tables: Vec<_> =
        binary.by_arch().into_iter().filter_map(|(key, value)| Some((key, value.table()?))).collect();
    let is_for_one = |url: &str| {
        ["amd64", "x86_64", "x86-64", "x64", "arm64", "aarch64"]
            .iter()
            .any(|word| url.to_lowercase().contains(word))
    };
    if platforms.len() > 1 && binary.url.table().is_none() && binary.url.values().into_iter().any(is_for_one)
    {
        let hint = "write `url` and `sha256` as tables: `{ \"amd64\": …, \"arm64\": … }`";
        rules.report(
            Code::Conflict,
            &format!("{at}/url"),
            "this download is for one architecture, and the class for several".into(),
            hint,
        );
    }
    let mut needed: Vec<&str> =
        tables.iter().flat_map(|(_, table)| table.keys()).map(String::as_str).collect();
    needed.extend(platforms.iter().map(|platform| platform.architecture.as_str()));
    for (key, table) in &tables {
        let at = format!("{at}/{key}");
        for name in table.keys().filter(|name| !known.contains(&name.as_str())) {
            let renamed =
                ARCHITECTURES.iter().find(|(_, uname)| uname == name).map_or(name.as_str(), |(oci, _)| oci);
            let message = format!("unknown architecture `{name}`");
            rules.report(Code::UnknownKey, &at, message, &did_you_mean(renamed, known));
        }
        let lacking = needed.iter().find(|name| !table.contains_key(**name));
        if let Some(name) = lacking.or(table.is_empty().then_some(&"any architecture")) {
            let hint =
                "the tables of a binary list the same architectures, the manifest's platform among them";
            rules.report(Code::MissingKey, &at, format!("`{key}` has nothing for {name}"), hint);
        }
    }
}

fn install(out: &mut Rendered, Rendering { manifest, locked, .. }: &Rendering) {
    for (at, binary) in Kind::Binaries.numbered(&manifest.binaries) {
        let instruction = match binary.format() {
            // What it needs came with the locked packages, so apt has no reason to ask a mirror.
            Format::Deb if locked.is_some() => {
                out.paragraph(format!("COPY --from={STAGE} /binaries/{} {FILE}.deb", binary.name));
                let update = if *locked == Some(Mode::Resolve) { apt::update(manifest) } else { Vec::new() };
                let install = vec![format!("{} {FILE}.deb", apt::INSTALL), format!("rm {FILE}.deb")];
                out.line(run(&[update, install, vec![apt::clean(manifest)]].concat()))
            }
            Format::Deb => out
                .paragraph(run(&deb(binary, manifest)))
                .comment("One layer, so that neither the .deb nor a borrowed curl stays."),
            _ => out.paragraph(format!(
                "COPY --from={STAGE} {}",
                quote::copy(&format!("/binaries/{}", binary.name), &binary.path())
            )),
        };
        instruction.blame([at]);
    }
}

pub fn fetch_binary(binary: &Binary, manifest: &Manifest, file: &str, is_offline: bool) -> Vec<String> {
    let url = settled(&binary.url, manifest).map_or("\"$url\"".to_owned(), quote::shell);
    let sum = settled(&binary.sha256, manifest).map_or("$sha256".to_owned(), str::to_ascii_lowercase);
    let open: Vec<_> =
        binary.by_arch().into_iter().filter(|(_, value)| settled(value, manifest).is_none()).collect();
    if open.is_empty() {
        return fetch(Some(&url), &sum, file, is_offline);
    }
    // The legacy builder has no TARGETARCH.
    let mut choice = "case \"$(uname -m)\" in".to_owned();
    for (name, uname) in ARCHITECTURES.into_iter().filter(|(name, _)| binary.architectures().contains(name)) {
        let settings = open
            .iter()
            .map(|(key, value)| format!("{key}={}", quote::shell(value.get(name).unwrap_or_default())));
        choice += &format!(" \\\n      {uname}) {} ;;", settings.collect::<Vec<_>>().join(" \\\n        "));
    }
    choice += &format!(
        " \\\n      *) echo \"{} has no download for $(uname -m)\" >&2; exit 1 ;; \\\n    esac",
        binary.name
    );
    [vec![choice], fetch(Some(&url), &sum, file, is_offline)].concat()
}

/// The value, unless it depends on the machine that builds.
fn settled<'a>(value: &'a ByArch, manifest: &Manifest) -> Option<&'a str> {
    value.get(&manifest.platform.as_deref().and_then(Platform::parse).unwrap_or_default().architecture)
}

/// The commands that take a binary out of its download.
pub fn unpack(binary: &Binary, manifest: &Manifest) -> Vec<String> {
    let result = format!("/binaries/{}", binary.name);
    let folder = if binary.member.is_some() { format!("/unpacked/{}", binary.name) } else { result.clone() };
    let strip =
        if binary.strip > 0 { format!(" --strip-components={}", binary.strip) } else { String::new() };
    let extract = match binary.format() {
        Format::Zip => format!("unzip -q {FILE} -d {folder}"),
        Format::Tar => format!("tar -xf {FILE} -C {folder} --no-same-owner{strip}"),
        Format::Compressed => {
            let program =
                binary.url.values().into_iter().find_map(unpacker).map_or("gzip", |(_, program)| program);
            return vec![
                format!("{program} -dc < {FILE} > {FILE}.plain"),
                format!("install -D -m 0755 {FILE}.plain {result}"),
            ];
        }
        Format::File | Format::Deb => return vec![format!("install -D -m 0755 {FILE} {result}")],
    };
    let finish = match binary.member.as_ref().map(|member| settled(member, manifest)) {
        Some(Some(member)) => {
            format!("install -D -m 0755 {} {result}", quote::shell(&format!("{folder}/{member}")))
        }
        Some(None) => format!("install -D -m 0755 \"{folder}/$member\" {result}"),
        None => format!("chmod -R go+rX,go-w {folder}"),
    };
    vec![format!("mkdir -p {folder}"), extract, finish]
}

fn deb(binary: &Binary, manifest: &Manifest) -> Vec<String> {
    let file = format!("{FILE}.deb");
    let borrow = [
        "borrowed=$(for package in ca-certificates curl; do dpkg -s $package >/dev/null 2>&1 || echo $package; done)".to_owned(),
        format!("{} $borrowed", apt::INSTALL),
    ];
    let install = [
        "{ test -z \"$borrowed\" || apt-get purge -y --auto-remove $borrowed; }".to_owned(),
        format!("{} {file}", apt::INSTALL),
        format!("rm {file}"),
        apt::clean(manifest),
    ];
    [&apt::update(manifest)[..], &borrow, &fetch_binary(binary, manifest, &file, false), &install].concat()
}

//! Keyrings and binaries. They are fetched and checked in a stage of their own, so that the image
//! needs no curl, no certificate authorities and no unpacker, and keeps no archive.

use std::collections::BTreeMap;

use super::instructions::{Rendering, run};
use super::kinds::apt_source::fetch_keyring;
use super::kinds::binary::{fetch_binary, unpack};
use super::kinds::{apt, certificate};
use super::locked::{Mode, VENDOR};
use super::{Format, Kind, Rendered, url_ending};
use crate::support::quote;

pub const STAGE: &str = "downloads";
pub const CURL: &str = "curl --fail --silent --show-error --location --globoff --retry 3";
pub const FILE: &str = "/tmp/sandcast-download";

pub fn stage(out: &mut Rendered, rendering @ Rendering { manifest, from_base, locked, .. }: &Rendering) {
    let is_offline = *locked == Some(Mode::Offline);
    let binaries: Vec<_> = Kind::Binaries
        .numbered(&manifest.binaries)
        .filter(|(_, binary)| binary.format() != Format::Deb || locked.is_some())
        .collect();
    if binaries.is_empty() && manifest.apt_sources.is_empty() {
        return;
    }
    out.paragraph(format!("{from_base} AS {STAGE}"))
        .comment("Downloads are checked and unpacked here. Only what is copied out reaches the image.")
        .blame_key("from");
    out.line("USER root".into());
    let keyrings = manifest.fetched_keyrings().map(|source| source.keyring.as_str());
    let urls = binaries.iter().flat_map(|(_, binary)| binary.url.values()).chain(keyrings);
    let mut tools = tools_for(urls);
    if binaries.iter().any(|(_, binary)| binary.format() == Format::Zip) {
        tools.insert("unzip", "command -v unzip".into());
    }
    equip(out, rendering, &tools);
    for (at, source) in Kind::AptSources.numbered(&manifest.apt_sources) {
        if !source.keyring_is_url() {
            out.line(format!("COPY {}", quote::copy(&source.keyring, FILE))).blame([at]);
        }
        out.line(run(&fetch_keyring(source, is_offline))).blame([at]);
    }
    for (at, binary) in binaries {
        out.line(run(&[fetch_binary(binary, manifest, FILE, is_offline), unpack(binary, manifest)].concat()))
            .blame([at]);
    }
}

/// Gives a stage that downloads the manifest's authorities and these tools or, offline, the vendored files.
pub fn equip(
    out: &mut Rendered,
    Rendering { manifest, locked, .. }: &Rendering,
    tools: &BTreeMap<&str, String>,
) {
    if *locked == Some(Mode::Offline) {
        out.line(format!("COPY {VENDOR} /{VENDOR}"));
    } else if !tools.is_empty() {
        certificate::trust(out, manifest);
        let probes: Vec<&str> = tools.values().map(String::as_str).collect();
        let packages: Vec<&str> = tools.keys().copied().collect();
        let probes = probes.join(" && ");
        let packages = packages.join(" ");
        out.line(format!("RUN {probes} \\\n || {{ {} && {} {packages}; }}", apt::UPDATE, apt::INSTALL));
    }
}

/// The packages that these downloads need, each with the command that tells whether it is there.
pub fn tools_for<'a>(urls: impl Iterator<Item = &'a str>) -> BTreeMap<&'static str, String> {
    let mut tools = BTreeMap::new();
    for url in urls {
        tools.insert("curl", "command -v curl".to_owned());
        tools.insert("ca-certificates", apt::HAS_AUTHORITIES.to_owned());
        tools.extend(unpacker(url).map(|(package, program)| (package, format!("command -v {program}"))));
    }
    tools
}

/// The package and the program for any compression but gzip, which every base has.
pub fn unpacker(url: &str) -> Option<(&'static str, &'static str)> {
    match url_ending(url) {
        "xz" | "txz" => Some(("xz-utils", "xz")),
        "bz2" | "tbz" | "tbz2" => Some(("bzip2", "bzip2")),
        "zst" => Some(("zstd", "zstd")),
        _ => None,
    }
}

/// The commands that download a file and check its sum. `url` is ready for the shell; without one, the file is there
/// already.
pub fn fetch(url: Option<&str>, sum: &str, file: &str, is_offline: bool) -> Vec<String> {
    let download = url.map(|url| {
        if is_offline {
            format!("cp /{VENDOR}/{sum} {file}")
        } else {
            format!("{CURL} --output {file} \\\n      {url}")
        }
    });
    download.into_iter().chain([format!("echo \"{sum}  {file}\" | sha256sum -c -")]).collect()
}

//! Keyrings and binaries. They are fetched and checked in a stage of their own, so that the image
//! needs no curl, no certificate authorities and no unpacker, and keeps no archive.

use std::collections::BTreeMap;

use super::instructions::{Rendered, numbered, run};
use super::kinds::apt;
use super::locked::{Mode, VENDOR};
use super::{AptSource, Binary, ByArch, Format, Manifest, url_ending};
use crate::oci::{ARCHITECTURES, Platform};
use crate::support::quote;

pub const STAGE: &str = "downloads";
const CURL: &str = "curl --fail --silent --show-error --location --globoff --retry 3";
const FILE: &str = "/tmp/sandcast-download";

pub fn stage(out: &mut Rendered, manifest: &Manifest, from_base: &str, locked: Option<Mode>) {
    let is_offline = locked == Some(Mode::Offline);
    let binaries: Vec<_> = numbered("binaries", &manifest.binaries)
        .filter(|(_, binary)| binary.format() != Format::Deb || locked.is_some())
        .collect();
    if binaries.is_empty() && manifest.apt_sources.is_empty() {
        return;
    }
    out.paragraph(format!("{from_base} AS {STAGE}"))
        .comment("Downloads are checked and unpacked here. Only what is copied out reaches the image.")
        .blame(["from".to_owned()]);
    out.line("USER root".into());
    let keyrings = manifest
        .apt_sources
        .iter()
        .filter(|source| source.keyring_is_url())
        .map(|source| source.keyring.as_str());
    let urls = binaries.iter().flat_map(|(_, binary)| binary.url.values()).chain(keyrings);
    let mut tools = tools_for(urls);
    tools.extend(
        binaries
            .iter()
            .any(|(_, binary)| binary.format() == Format::Zip)
            .then_some(("unzip", "command -v unzip".into())),
    );
    if is_offline {
        out.line(format!("COPY {VENDOR} /{VENDOR}"));
    } else if !tools.is_empty() {
        let probes: Vec<&str> = tools.values().map(String::as_str).collect();
        let packages: Vec<&str> = tools.keys().copied().collect();
        out.line(format!(
            "RUN {} \\\n || {{ {} && {} {}; }}",
            probes.join(" && "),
            apt::UPDATE,
            apt::INSTALL,
            packages.join(" ")
        ));
    }
    for (path, source) in numbered("aptSources", &manifest.apt_sources) {
        if !source.keyring_is_url() {
            out.line(format!("COPY {}", quote::copy(&source.keyring, FILE))).blame([path.clone()]);
        }
        out.line(run(&keyring(source, is_offline))).blame([path]);
    }
    for (path, binary) in binaries {
        out.line(run(&[fetch_binary(binary, manifest, FILE, is_offline), unpack(binary, manifest)].concat()))
            .blame([path]);
    }
}

pub fn install(out: &mut Rendered, manifest: &Manifest, locked: Option<Mode>) {
    for (path, binary) in numbered("binaries", &manifest.binaries) {
        let instruction = match binary.format() {
            // What it needs came with the locked packages, so apt has no reason to ask a mirror.
            Format::Deb if locked.is_some() => {
                out.paragraph(format!("COPY --from={STAGE} /binaries/{} {FILE}.deb", binary.name));
                let update = if locked == Some(Mode::Resolve) { apt::update(manifest) } else { Vec::new() };
                out.line(run(&[
                    update,
                    vec![
                        format!("{} {FILE}.deb", apt::INSTALL),
                        format!("rm {FILE}.deb"),
                        apt::clean(manifest),
                    ],
                ]
                .concat()))
            }
            Format::Deb => out
                .paragraph(run(&deb(binary, manifest)))
                .comment("One layer, so that neither the .deb nor a borrowed curl stays."),
            _ => out.paragraph(format!(
                "COPY --from={STAGE} {}",
                quote::copy(&format!("/binaries/{}", binary.name), &binary.path())
            )),
        };
        instruction.blame([path]);
    }
}

/// The packages that these downloads need, each with the command that tells whether it is there.
fn tools_for<'a>(urls: impl Iterator<Item = &'a str>) -> BTreeMap<&'static str, String> {
    let mut tools = BTreeMap::new();
    for url in urls {
        tools.insert("curl", "command -v curl".to_owned());
        tools.insert("ca-certificates", apt::HAS_AUTHORITIES.to_owned());
        tools.extend(unpacker(url).map(|(package, program)| (package, format!("command -v {program}"))));
    }
    tools
}

/// The package and the program for any compression but gzip, which every base has.
fn unpacker(url: &str) -> Option<(&'static str, &'static str)> {
    match url_ending(url) {
        "xz" | "txz" => Some(("xz-utils", "xz")),
        "bz2" | "tbz" | "tbz2" => Some(("bzip2", "bzip2")),
        "zst" => Some(("zstd", "zstd")),
        _ => None,
    }
}

fn keyring(source: &AptSource, is_offline: bool) -> Vec<String> {
    let url = source.keyring_is_url().then(|| quote::shell(&source.keyring));
    let mut commands = fetch(url.as_deref(), &source.sha256.to_ascii_lowercase(), FILE, is_offline);
    // apt goes by the ending, and servers often give an armored key a `.gpg` name.
    commands.push(format!("if grep -q 'BEGIN PGP' {FILE}; then ending=asc; else ending=gpg; fi"));
    commands.push(format!("install -D -m 0644 {FILE} \"/keyrings/{}.$ending\"", source.name));
    commands
}

/// `url` is ready for the shell; without one, the file is there already.
fn fetch(url: Option<&str>, sum: &str, file: &str, is_offline: bool) -> Vec<String> {
    let download = url.map(|url| {
        if is_offline {
            format!("cp /{VENDOR}/{sum} {file}")
        } else {
            format!("{CURL} --output {file} \\\n      {url}")
        }
    });
    download.into_iter().chain([format!("echo \"{sum}  {file}\" | sha256sum -c -")]).collect()
}

fn fetch_binary(binary: &Binary, manifest: &Manifest, file: &str, is_offline: bool) -> Vec<String> {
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

fn unpack(binary: &Binary, manifest: &Manifest) -> Vec<String> {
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

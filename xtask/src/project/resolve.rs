//! Asking the outside world for an exact version, a checksum or a digest.
//! npm and pip are asked themselves, so that their own mirrors and credentials apply.

use std::collections::HashMap;
use std::{io::Read, str::FromStr};

use pep440_rs::{Version, VersionSpecifiers};
use rattler_conda_types::{ParseStrictness, VersionSpec};
use serde::Deserialize;
use serde_json::Value;

use crate::host::conda::channel_alias;
use crate::host::{Command, terminal};
use crate::image::{Context, decompressed, parse_reference, registry::http};
use crate::manifest::kinds::conda;
use crate::manifest::requirement::has_three_numbers;
use crate::manifest::{EnvValue, Format, Manifest, Requirement, requirement::split_npm};
use crate::oci::{Hashing, Platform, layer::for_each_entry};
use crate::support::{Failure, Result, diagnostic, problem, usage};

const MAX_LISTED_MEMBERS: usize = 10_000;
/// Up to that of Ubuntu 22.04, the oldest base that is in use. pip does not take one for those below it.
const GLIBC_MINORS: std::ops::RangeInclusive<u32> = 5..=35;

/// `name@version` for a name, a tag or a range.
pub fn npm(spec: &str, manifest: &Manifest) -> Result<String> {
    let name = match Requirement::npm(spec) {
        Requirement::Exact { .. } => return Ok(spec.to_owned()),
        Requirement::Floating { name } => name,
        _ => return Err(not_from_registry(spec)),
    };
    let wanted = format!("{name}@{}", split_npm(spec).1.unwrap_or("latest"));
    let output = with_mirrors(
        Command::new("npm", ["view", "--json", "--", &wanted, "version", "dist-tags.latest"]),
        manifest,
    )
    .output()?;
    let answer: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
    let versions = answer.as_array().map_or(std::slice::from_ref(&answer), Vec::as_slice);
    // As npm chooses: the release that is tagged `latest` if it is in the range, and otherwise the highest.
    let ranked = versions.iter().filter_map(|one| {
        Some((
            one["version"] == one["dist-tags.latest"],
            semver::Version::parse(one["version"].as_str()?).ok()?,
        ))
    });
    let newest = ranked.max().map(|(_, version)| version);
    newest
        .map(|version| format!("{name}@{version}"))
        .ok_or_else(|| unresolved(spec, answer["error"]["summary"].as_str().unwrap_or(output.last_words())))
}

/// `name[extras]==version`: the newest release that the requirement allows. No code of the package runs.
pub fn pip(spec: &str, manifest: &Manifest, python: &str) -> Result<String> {
    let name = match Requirement::pip(spec) {
        Requirement::Exact { .. } => return Ok(spec.to_owned()),
        Requirement::Floating { name } => name,
        _ => return Err(not_from_registry(spec)),
    };
    let (requirement, marker) = spec.split_at(spec.find(';').unwrap_or(spec.len()));
    let (head, range) =
        requirement.split_at(requirement.find(['=', '<', '>', '~', '!']).unwrap_or(requirement.len()));
    let range = VersionSpecifiers::from_str(range).map_err(|_| not_from_registry(spec))?;
    // This machine's Python and system are not the image's.
    let arguments =
        ["-m", "pip", "index", "versions", "--python-version", python, "--disable-pip-version-check", name];
    let machine = manifest.named_platforms().into_iter().next().unwrap_or_else(Platform::native).machine();
    let systems = GLIBC_MINORS.map(|minor| format!("manylinux_2_{minor}")).chain(["manylinux2014".into()]);
    let arguments = arguments
        .map(String::from)
        .into_iter()
        .chain(systems.map(|system| format!("--platform={system}_{machine}")));
    let output = with_mirrors(Command::new("python3", arguments), manifest).output()?;
    let listed =
        output.stdout.lines().find_map(|line| line.strip_prefix("Available versions: ")).unwrap_or_default();
    let releases = listed.split(", ").filter_map(|version| Version::from_str(version).ok());
    let newest = releases.filter(|version| range.contains(version)).max();
    let why = if output.succeeded { "no release matches" } else { output.last_words() };
    let why = &format!("for Python {}: {why}", python.trim_end_matches(".99"));
    newest.map(|version| format!("{}=={version}{marker}", head.trim())).ok_or_else(|| unresolved(spec, why))
}

/// `name=version` for each: the newest that the requirement allows, and that every platform of the manifest has.
pub fn conda(specs: &[String], manifest: &Manifest) -> Result<Vec<String>> {
    let floating =
        Vec::from_iter(specs.iter().filter(|spec| !conda::is_exact(spec)).map(|spec| conda::name(spec)));
    let mut platforms = manifest.named_platforms();
    platforms.extend(platforms.is_empty().then(Platform::native));
    let listed = |subdir: &str| -> Result<Vec<CondaRelease>> {
        if floating.is_empty() {
            return Ok(Vec::new());
        }
        let url = format!("{}/{}/{subdir}/repodata.json.zst", channel_alias(manifest)?, conda::CHANNEL);
        let text = zstd::decode_all(open(&url)?).map_err(|error| unfetched(&url, error))?;
        let listing: CondaListing = serde_json::from_slice(&text).map_err(|error| unfetched(&url, error))?;
        Ok(listing
            .packages
            .into_values()
            .chain(listing.newer.into_values())
            .filter(|one| floating.contains(&one.name.as_str()))
            .collect())
    };
    let for_all = listed("noarch")?;
    let by_platform = diagnostic::all(
        platforms.iter().map(|platform| conda::subdir(&platform.architecture).map_or(Ok(Vec::new()), listed)),
    )?;
    let newest = |spec: &String| {
        if conda::is_exact(spec) {
            return Ok(spec.clone());
        }
        let name = conda::name(spec);
        let range = Some(spec[name.len()..].trim()).filter(|range| !range.is_empty()).unwrap_or("*");
        let range =
            VersionSpec::from_str(range, ParseStrictness::Lenient).map_err(|_| not_from_registry(spec))?;
        let everywhere = |one: &&CondaRelease| {
            for_all.contains(one) || by_platform.iter().all(|listed| listed.contains(one))
        };
        let releases =
            for_all.iter().chain(&by_platform[0]).filter(|one| one.name == name).filter(everywhere);
        let versions = releases.filter_map(|one| {
            Some((rattler_conda_types::Version::from_str(&one.version).ok()?, &one.version))
        });
        let is_final = |text: &str| !["rc", "dev", "alpha", "beta"].iter().any(|mark| text.contains(mark));
        let found = versions
            .filter(|(version, _)| range.matches(version))
            .max_by_key(|(version, text)| (is_final(text), version.clone()));
        let places = Platform::listed(&platforms);
        let (_, version) = found.ok_or_else(|| {
            unresolved(spec, &format!("no release of {} for {places} matches", conda::CHANNEL))
        })?;
        Ok(format!("{name}{}{version}", if has_three_numbers(version) { "=" } else { "==" }))
    };
    diagnostic::all(specs.iter().map(newest))
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct CondaListing {
    packages: HashMap<String, CondaRelease>,
    #[serde(rename = "packages.conda")]
    newer: HashMap<String, CondaRelease>,
}

#[derive(Deserialize, PartialEq)]
struct CondaRelease {
    name: String,
    version: String,
}

/// The reference with the digest that it has now.
pub fn image(context: &Context, text: &str) -> Result<String> {
    let mut reference = parse_reference(text)?;
    reference.digest = Some(context.source(&reference).manifest(reference.selector())?.digest);
    Ok(reference.to_string())
}

pub struct Download {
    pub sha256: String,
    /// Of a tar archive that could be read: its executable files, and the links in a `bin`.
    pub programs: Vec<String>,
}

pub fn download(url: &str) -> Result<Download> {
    let mut body = Hashing::new(open(url)?);
    let programs =
        if Format::of(url) == Format::Tar { programs_in(&mut body).unwrap_or_default() } else { Vec::new() };
    Ok(Download { sha256: body.drain().map_err(|error| unfetched(url, error))?.hex().to_owned(), programs })
}

pub fn bytes(url: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(url)?.read_to_end(&mut bytes).map_err(|error| unfetched(url, error))?;
    Ok(bytes)
}

fn open(url: &str) -> Result<impl Read> {
    let address = url::Url::parse(url)
        .ok()
        .filter(|address| address.scheme().starts_with("http") && address.username().is_empty());
    let address = address.ok_or_else(|| {
        usage("that is not an http URL without a credential", "write one that starts with `https://`")
    })?;
    terminal::progress("Fetching", without_query(url));
    let response =
        http::agent(&address)?.get(url).config().max_redirects(10).http_status_as_error(true).build().call();
    Ok(response.map_err(|error| unfetched(url, error))?.into_body().into_reader())
}

fn programs_in(archive: impl Read) -> Result<Vec<String>> {
    let mut programs = Vec::new();
    for_each_entry(decompressed(archive)?, |member| {
        let header = member.header();
        let is_linked = header.entry_type().is_symlink()
            && member.path().is_ok_and(|path| path.parent().is_some_and(|folder| folder.ends_with("bin")));
        let is_program =
            is_linked || header.entry_type().is_file() && header.mode().is_ok_and(|mode| mode & 0o100 != 0);
        if is_program && programs.len() < MAX_LISTED_MEMBERS {
            programs.push(String::from_utf8_lossy(&member.path_bytes()).into_owned());
        }
        Ok(())
    })?;
    Ok(programs)
}

/// A query may hold a token.
fn without_query(url: &str) -> &str {
    url.split('?').next().unwrap_or(url)
}

fn unfetched(url: &str, error: impl ToString) -> Failure {
    unresolved(without_query(url), &error.to_string())
}

/// The build will use the manifest's own mirrors, so the question goes there too.
fn with_mirrors(command: Command, manifest: &Manifest) -> Command {
    let is_mirror = |name: &str| {
        ["npm_config_registry", "pip_index_url", "pip_extra_index_url"]
            .contains(&name.to_lowercase().as_str())
    };
    manifest.env.iter().fold(command, |command, (name, value)| match value {
        EnvValue::Literal(url) if is_mirror(name) => command.with(|run| run.env(name, url)),
        _ => command,
    })
}

fn not_from_registry(spec: &str) -> Failure {
    let hint = "give a name, perhaps with a range; anything else goes in `steps`";
    usage(format!("`{spec}` is not a package of a registry"), hint)
}

fn unresolved(what: &str, why: &str) -> Failure {
    let problem = problem!(Unresolved, "cannot resolve `{what}`");
    problem.because(why).hint("check the name and the network").outside()
}

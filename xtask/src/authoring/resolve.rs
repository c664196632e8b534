//! Asking the outside world for an exact version, a checksum or a digest.
//! npm and pip are asked themselves, so that their own mirrors and credentials apply.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::str::FromStr;

use fs_err::os::unix::fs::OpenOptionsExt;
use pep440_rs::{Version, VersionSpecifiers};
use rattler_conda_version::{ParseStrictness, VersionSpec};
use sandcast_core::host::{Scratch, shell};
use sandcast_core::manifest::kinds::conda;
use sandcast_core::manifest::requirement::{has_three_numbers, split_npm};
use sandcast_core::manifest::{BuildSecret, EnvValue, Format, Manifest, Requirement};
use sandcast_core::oci::Platform;
use sandcast_core::support::{Code, Failure, Result, diagnostic, usage};
use sandcast_images::build::download::{open, unfetched, unresolved};
use sandcast_images::engine::conda::channel_alias;
use sandcast_images::engine::secrets::{self, Given};
use sandcast_images::image::{Context, decompressed, parse_reference};
use sandcast_images::layer::Hashing;
use sandcast_images::layer::entries::for_each_entry;
use serde::Deserialize;
use serde_json::Value;
use xshell::{Shell, cmd};

const MAX_LISTED_MEMBERS: usize = 10_000;
/// Up to that of Ubuntu 22.04, the oldest base that is in use. pip does not take one for those below it.
const GLIBC_MINORS: std::ops::RangeInclusive<u32> = 5..=35;

/// How the paths of secrets end that pip and npm read, each with the variable that names such a file.
const SETTINGS_FILES: [(&str, &str); 3] =
    [("pip.conf", "PIP_CONFIG_FILE"), ("npmrc", "npm_config_userconfig"), ("netrc", "NETRC")];

/// Where a manifest's packages come from, and the logins for that.
pub struct Indexes {
    pub manifest: Manifest,
    pub secrets: Vec<Given>,
}

impl Indexes {
    pub fn of(context: &Context, manifest: Manifest) -> Result<Self> {
        Ok(Self {
            secrets: secrets::read(&context.cwd, &context.build_secrets, &manifest.build_secrets)?,
            manifest,
        })
    }

    /// Refuses to ask a tool that would lack one of its secrets. It would then ask the public index for a private name.
    /// `signs` are words in the paths and variables that this tool reads.
    fn require_secrets(&self, signs: &[&str]) -> Result<()> {
        let is_missing = |entry: &&BuildSecret| {
            let places =
                format!("{} {}", entry.path(), entry.env.as_deref().unwrap_or_default()).to_lowercase();
            signs.iter().any(|sign| places.contains(sign))
                && self.secrets.iter().all(|given| given.entry != **entry)
        };
        match self.manifest.build_secrets.iter().find(is_missing) {
            Some(BuildSecret { name, .. }) => Err(usage(
                format!("its index is not asked without the build secret `{name}`"),
                format!("give `--build-secret {name}=FILE`, or `--build-secret {name}` for a variable"),
            )),
            None => Ok(()),
        }
    }

    /// The failure for a package that an index does not show. One that refuses a login often says only that.
    fn unresolved(&self, spec: &str, said: &str) -> Failure {
        let failure = unresolved(spec, &self.hide(said));
        if self.secrets.is_empty() {
            return failure;
        }
        failure
            .advising(Code::Unresolved, "check the name, and the address and the login in the build secret")
    }

    /// Masks each login in what a tool has said, which may repeat the address of an index.
    fn hide(&self, said: &str) -> String {
        self.secrets
            .iter()
            .flat_map(Given::parts)
            .fold(said.to_owned(), |said, part| said.replace(&part, "***"))
    }
}

/// Resolves an npm name, tag or range to `name@version`.
pub fn npm(spec: &str, indexes: &Indexes) -> Result<String> {
    let name = match Requirement::npm(spec) {
        Requirement::Exact { .. } => return Ok(spec.to_owned()),
        Requirement::Floating { name } => name,
        _ => return Err(not_from_registry(spec)),
    };
    indexes.require_secrets(&["npm"])?;
    let wanted = format!("{name}@{}", split_npm(spec).1.unwrap_or("latest"));
    let (sh, _settings) = with_mirrors(indexes)?;
    let output = shell::output(cmd!(sh, "npm view --json -- {wanted} version dist-tags.latest"))?;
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
    newest.map(|version| format!("{name}@{version}")).ok_or_else(|| {
        indexes.unresolved(spec, answer["error"]["summary"].as_str().unwrap_or(output.last_words()))
    })
}

/// Resolves a requirement to `name[extras]==version`, the newest release that it allows. No code of the package runs.
pub fn pip(spec: &str, indexes @ Indexes { manifest, .. }: &Indexes, python: &str) -> Result<String> {
    let name = match Requirement::pip(spec) {
        Requirement::Exact { .. } => return Ok(spec.to_owned()),
        Requirement::Floating { name } => name,
        _ => return Err(not_from_registry(spec)),
    };
    indexes.require_secrets(&["pip", "netrc"])?;
    let (requirement, marker) = spec.split_at(spec.find(';').unwrap_or(spec.len()));
    let (head, range) =
        requirement.split_at(requirement.find(['=', '<', '>', '~', '!']).unwrap_or(requirement.len()));
    let range = VersionSpecifiers::from_str(range).map_err(|_| not_from_registry(spec))?;
    // This machine's Python and system are not the image's.
    let machine = manifest.named_platforms().into_iter().next().unwrap_or_else(Platform::native).machine();
    let systems = GLIBC_MINORS.map(|minor| format!("manylinux_2_{minor}")).chain(["manylinux2014".into()]);
    let platforms = systems.map(|system| format!("--platform={system}_{machine}"));
    let (sh, _settings) = with_mirrors(indexes)?;
    let output = shell::output(cmd!(
        sh,
        "python3 -m pip index versions --python-version {python} --disable-pip-version-check {name} {platforms...}"
    ))?;
    let listed =
        output.stdout.lines().find_map(|line| line.strip_prefix("Available versions: ")).unwrap_or_default();
    let releases = listed.split(", ").filter_map(|version| Version::from_str(version).ok());
    let newest = releases.filter(|version| range.contains(version)).max();
    let why = if output.succeeded { "no release matches" } else { output.last_words() };
    let why = &format!("for Python {}: {why}", python.trim_end_matches(".99"));
    newest
        .map(|version| format!("{}=={version}{marker}", head.trim()))
        .ok_or_else(|| indexes.unresolved(spec, why))
}

/// Resolves each requirement to `name=version`, the newest that it allows and that every platform of the manifest has.
pub fn conda(specs: &[String], indexes: &Indexes) -> Result<Vec<String>> {
    diagnostic::all(each_conda(specs, indexes)?)
}

/// Resolves as [`conda`] does, with a separate answer for each requirement.
pub fn each_conda(specs: &[String], Indexes { manifest, secrets }: &Indexes) -> Result<Vec<Result<String>>> {
    let floating =
        Vec::from_iter(specs.iter().filter(|spec| !conda::is_exact(spec)).map(|spec| conda::name(spec)));
    let mut platforms = manifest.named_platforms();
    if platforms.is_empty() {
        platforms.push(Platform::native());
    }
    let listed = |subdir: &str| -> Result<Vec<CondaRelease>> {
        if floating.is_empty() {
            return Ok(Vec::new());
        }
        let url = format!("{}/{}/{subdir}/repodata.json.zst", channel_alias(manifest)?, conda::CHANNEL);
        let text = zstd::decode_all(open(&url, secrets)?).map_err(|error| unfetched(&url, error))?;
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
            Some((rattler_conda_version::Version::from_str(&one.version).ok()?, &one.version))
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
    Ok(specs.iter().map(newest).collect())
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

pub fn download(url: &str, secrets: &[Given]) -> Result<Download> {
    let mut body = Hashing::new(open(url, secrets)?);
    let programs =
        if Format::of(url) == Format::Tar { programs_in(&mut body).unwrap_or_default() } else { Vec::new() };
    Ok(Download { sha256: body.drain().map_err(|error| unfetched(url, error))?.hex().to_owned(), programs })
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

/// A shell with the manifest's own mirrors and secrets. The build will use those, so the question goes there too.
/// The folder has the secrets that a tool reads only from a file.
fn with_mirrors(Indexes { manifest, secrets }: &Indexes) -> Result<(Shell, Scratch)> {
    let is_mirror = |name: &str| {
        ["npm_config_registry", "pip_index_url", "pip_extra_index_url"]
            .contains(&name.to_lowercase().as_str())
    };
    let sh = shell::new()?;
    for (name, value) in &manifest.env {
        if let EnvValue::Literal(url) = value
            && is_mirror(name)
        {
            sh.set_var(name, url);
        }
    }
    let folder = Scratch::new()?;
    for Given { entry, value } in secrets {
        if let Some(name) = &entry.env {
            sh.set_var(name, value.trim_end());
        }
        if let Some((_, variable)) = SETTINGS_FILES.iter().find(|(ending, _)| entry.path().ends_with(ending))
        {
            let path = folder.path.join(variable);
            fs_err::OpenOptions::new()
                .create(true)
                .append(true)
                .mode(0o600)
                .open(&path)?
                .write_all(value.as_bytes())?;
            sh.set_var(variable, path);
            // In the build, too, this file would name the index, and this machine's variables would not.
            if value.contains("index-url") && !manifest.env.contains_key("PIP_INDEX_URL") {
                sh.set_var("PIP_INDEX_URL", "");
            }
        }
    }
    Ok((sh, folder))
}

fn not_from_registry(spec: &str) -> Failure {
    let hint = "give a name, perhaps with a range; anything else goes in `steps`";
    usage(format!("`{spec}` is not a package of a registry"), hint)
}

//! The login that Docker or Podman has for a repository.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use base64::prelude::*;
use sandcast_core::host::{Process, files, home};
use sandcast_core::oci::document::null_as_default;
use sandcast_core::oci::{Reference, paths};
use sandcast_core::support::{Result, problem};
use serde::Deserialize;

/// Docker keeps its default registry's login under this older name.
const HUB: &str = "https://index.docker.io/v1/";

pub enum Credential {
    UsernamePassword(String, String),
    IdentityToken(String),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Settings {
    #[serde(deserialize_with = "null_as_default")]
    auths: BTreeMap<String, Stored>,
    creds_store: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    cred_helpers: BTreeMap<String, String>,
}

/// An entry of `auths`, or a credential program's answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    auth: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
    identitytoken: String,
}

/// The login that the engines' settings have for a reference.
pub fn find(reference: &Reference) -> Result<Option<Credential>> {
    all_settings().map(|settings| settings?.login(reference)).find_map(Result::transpose).transpose()
}

/// Where there is a login, or a program that may have one.
pub fn places() -> Result<BTreeSet<String>> {
    let all = all_settings().collect::<Result<Vec<_>>>()?;
    Ok(all
        .iter()
        .flat_map(|settings| settings.auths.keys().chain(settings.cred_helpers.keys()))
        .map(|key| place_of(key).to_owned())
        .collect())
}

/// Reads each place that can hold logins, in the order in which they count.
fn all_settings() -> impl Iterator<Item = Result<Settings>> {
    let in_variable = std::env::var("DOCKER_AUTH_CONFIG").ok().filter(|text| !text.trim().is_empty());
    let places = [
        std::env::var_os("REGISTRY_AUTH_FILE").map(PathBuf::from),
        home::of_docker("config.json"),
        home::under_variable("XDG_RUNTIME_DIR", "containers/auth.json"),
        Some(format!("/run/containers/{}/auth.json", rustix::process::getuid().as_raw()).into()),
        home::of_settings("containers/auth.json"),
    ];
    let in_files = places.into_iter().flatten().filter(|path| path.is_file()).map(|path| {
        let name = path.to_string_lossy();
        Settings::parse(&name, &files::read_source(&path, &name)?.text)
    });
    in_variable.into_iter().map(|text| Settings::parse("DOCKER_AUTH_CONFIG", &text)).chain(in_files)
}

impl Settings {
    /// The parser's own words may repeat a password, so only the line is kept.
    fn parse(name: &str, text: &str) -> Result<Self> {
        serde_json::from_str(if text.trim().is_empty() { "{}" } else { text }).map_err(|error| {
            let problem =
                problem!(Unauthorized, "the logins in {name} cannot be read at line {}", error.line());
            problem.hint("it must be JSON, as `docker login` writes it").outside()
        })
    }

    /// The login that these settings have for a reference. A credential program wins over `auths`, where `docker
    /// login` may have left an older password.
    fn login(&self, reference: &Reference) -> Result<Option<Credential>> {
        let host = reference.registry();
        let whole = format!("{host}/{}", reference.repository());
        // Podman can hold a login for a part of a registry. The most specific one counts.
        let written = paths::ancestors(&whole).find_map(|place| {
            self.auths
                .iter()
                .filter(|(key, _)| place_of(key) == place)
                .find_map(|(_, stored)| stored.credential())
        });
        let helper =
            self.cred_helpers.iter().find(|(key, _)| place_of(key) == host).map(|(_, helper)| helper);
        let Some(helper) = helper.or(self.creds_store.as_ref()).filter(|helper| !helper.is_empty()) else {
            return Ok(written);
        };
        match ask(helper, if host == "docker.io" { HUB } else { host }) {
            Ok(None) | Err(_) if written.is_some() => Ok(written),
            answer => answer,
        }
    }
}

fn ask(helper: &str, server: &str) -> Result<Option<Credential>> {
    let program = format!("docker-credential-{helper}");
    let failed = || {
        let problem = problem!(Unauthorized, "Docker's credential program for {server} failed");
        problem
            .hint(format!(
                "check `{program}`, which `credsStore` or `credHelpers` names in Docker's config.json"
            ))
            .outside()
    };
    // xshell would fail if the program answered without reading its input.
    let fed = Process::new(&program, ["get"]).feed(|input| Ok(input.write_all(server.as_bytes())?));
    let output = fed.map_err(|_| failed())?;
    match serde_json::from_str::<Stored>(&output.stdout) {
        Ok(stored) if output.succeeded => Ok(stored.credential()),
        _ if output.stdout.contains("not found") => Ok(None),
        _ => Err(failed()),
    }
}

/// The registry or namespace that a key of `auths` means. A key is a host, a host with a namespace, or a URL.
fn place_of(key: &str) -> &str {
    let host = key.split_once("://").map(|(_, rest)| rest.split('/').next().unwrap_or(rest));
    match host.unwrap_or(key).trim_end_matches('/') {
        "index.docker.io" | "registry-1.docker.io" => "docker.io",
        place => place,
    }
}

impl Stored {
    fn credential(&self) -> Option<Credential> {
        let joined =
            BASE64_STANDARD.decode(self.auth.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        match joined
            .as_ref()
            .and_then(|joined| joined.split_once(':'))
            .unwrap_or((&self.username, &self.password))
        {
            _ if !self.identitytoken.is_empty() => {
                Some(Credential::IdentityToken(self.identitytoken.clone()))
            }
            ("<token>", token) => Some(Credential::IdentityToken(token.to_owned())),
            ("", "") => None,
            (user, password) => Some(Credential::UsernamePassword(user.to_owned(), password.to_owned())),
        }
    }
}

//! What a sandbox's commands start with: their user, their folder and their variables.

use std::collections::BTreeMap;

use sandcast_core::manifest::kinds::certificate::TRUST_VARIABLES;
use sandcast_guest::protocol::Config;
use sandcast_images::engine::EngineImage;
use serde::{Deserialize, Serialize};

use super::spec::{Access, Life};
use super::{Secret, Spec, WORKSPACE};

/// The proxy's port inside. It is above those that the kernel hands out, and any that a server is likely to want.
pub const PROXY_PORT: u16 = 61080;
/// The certificates that a sandbox with a bound secret trusts: the image's, and the proxy's own authority.
pub const TRUSTED_PEM: &str = "/.sandcast/own/trust.pem";
/// The same certificates in Java's format.
pub const TRUSTED_JKS: &str = "/.sandcast/own/trust.jks";
/// apt takes its certificates from no variable, but from a file of settings that a variable names.
pub const APT_SETTINGS: &str = "/.sandcast/own/apt.conf";

type Environment = BTreeMap<String, String>;

/// How the sandbox gets its workspace, if it has one.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkspaceKind {
    None,
    Copied,
    Shared,
}

/// What every command of a sandbox starts with: its user, folder, variables and secrets.
pub fn config(image: &EngineImage, spec: &Spec, secrets: &[Secret], workspace: WorkspaceKind) -> Config {
    let settings = &image.config.config;
    let mut env = before_proxy(image, spec);
    if workspace == WorkspaceKind::Shared {
        trust_any_owner(&mut env);
    }
    if let Access::Proxied { .. } = spec.access {
        use_proxy(&mut env, secrets);
    }
    let shown = secrets.iter().filter(|secret| secret.host.is_none());
    Config {
        user: spec.user.clone().unwrap_or(settings.user.clone()),
        workdir: if workspace == WorkspaceKind::None {
            settings.working_dir.clone()
        } else {
            WORKSPACE.into()
        },
        env: env.into_iter().collect(),
        secrets: shown.map(Secret::to_variable).collect(),
        is_lasting: spec.life != Life::Run,
    }
}

/// The files in which the image may keep the certificates that it trusts.
pub fn certificate_files(image: &EngineImage, spec: &Spec) -> Vec<String> {
    let env = before_proxy(image, spec);
    let mut files = vec!["/etc/ssl/certs/ca-certificates.crt".to_owned()];
    files.extend(TRUST_VARIABLES.iter().filter_map(|name| env.get(*name).cloned()));
    files.sort();
    files.dedup();
    files
}

/// The image's variables, and the spec's over them.
fn before_proxy(image: &EngineImage, spec: &Spec) -> Environment {
    let of_image = image.config.config.env.iter().filter_map(|pair| pair.split_once('='));
    let mut env: Environment = of_image.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    env.extend(spec.env.iter().cloned());
    env
}

/// A shared folder keeps its owner, whom git inside would not trust.
fn trust_any_owner(env: &mut Environment) {
    let count: u16 = env.get("GIT_CONFIG_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0);
    env.insert(format!("GIT_CONFIG_KEY_{count}"), "safe.directory".into());
    env.insert(format!("GIT_CONFIG_VALUE_{count}"), "*".into());
    env.insert("GIT_CONFIG_COUNT".into(), (u32::from(count) + 1).to_string());
}

/// Has the usual tools find the proxy, and trust its authority, with no set-up.
fn use_proxy(env: &mut Environment, secrets: &[Secret]) {
    let url = format!("http://127.0.0.1:{PROXY_PORT}");
    for (name, value) in
        [("http_proxy", &url[..]), ("https_proxy", &url), ("no_proxy", "localhost,127.0.0.1,::1")]
    {
        env.insert(name.to_owned(), value.to_owned());
        env.insert(name.to_uppercase(), value.to_owned());
    }
    env.retain(|name, _| !name.eq_ignore_ascii_case("all_proxy"));
    env.insert("YARN_HTTP_PROXY".into(), url.clone());
    env.insert("YARN_HTTPS_PROXY".into(), url);
    env.insert("NODE_USE_ENV_PROXY".into(), "1".into());

    let mut java = Vec::from_iter(env.remove("JAVA_TOOL_OPTIONS"));
    for scheme in ["http", "https"] {
        java.push(format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={PROXY_PORT}"));
    }
    java.push("-Daether.connector.http.useSystemProperties=true".into());

    let bound: Vec<&Secret> = secrets.iter().filter(|secret| secret.host.is_some()).collect();
    if !bound.is_empty() {
        env.extend(bound.iter().map(|secret| (secret.name.clone(), secret.placeholder())));
    }
    env.insert("JAVA_TOOL_OPTIONS".into(), java.join(" "));
    if !bound.is_empty() {
        trust_authority(env);
    }
}

/// Has the usual tools trust the proxy's authority, unless they do already.
pub fn trust_authority(env: &mut Environment) {
    if env.get("APT_CONFIG").is_some_and(|path| path == APT_SETTINGS) {
        return;
    }
    env.extend(TRUST_VARIABLES.map(|name| (name.to_owned(), TRUSTED_PEM.to_owned())));
    env.insert("APT_CONFIG".into(), APT_SETTINGS.into());
    let java = env.entry("JAVA_TOOL_OPTIONS".into()).or_default();
    *java += &format!(" -Djavax.net.ssl.trustStore={TRUSTED_JKS} -Djavax.net.ssl.trustStoreType=JKS");
}

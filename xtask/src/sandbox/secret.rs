//! Secrets: the caller's variables that no record, log or snapshot may hold.

use std::path::Path;

use sandcast_core::host::address::Pattern;
use sandcast_core::manifest::kinds::env::is_variable_name;
use sandcast_core::oci::{paths, sha256_hex};
use sandcast_core::support::{Result, json, problem, usage};
use serde_json::Value;

use super::{Record, Variables};

/// Wherever these files stand, they hold credentials or a shell's memory of them.
const CREDENTIAL_FILES: [&str; 20] = [
    ".aws/credentials",
    ".bash_history",
    ".ash_history",
    ".sh_history",
    ".zsh_history",
    ".python_history",
    ".node_repl_history",
    "fish_history",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".config/gcloud/application_default_credentials.json",
    ".config/gcloud/credentials.db",
    ".config/gh/hosts.yml",
    ".config/git/credentials",
    ".docker/config.json",
    ".git-credentials",
    ".kube/config",
    ".netrc",
    ".pypirc",
    ".cargo/credentials.toml",
];

/// The starts by which clients tell what kind of key they have. They are public, so a placeholder may keep them.
const KEY_PREFIXES: [&str; 22] = [
    "github_pat_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "ghr_",
    "glpat-",
    "sk-ant-oat01-",
    "sk-ant-oat",
    "sk-ant-api03-",
    "sk-ant-",
    "sk-proj-",
    "sk-or-v1-",
    "sk-",
    "xoxb-",
    "xoxp-",
    "hf_",
    "npm_",
    "pypi-",
    "AIza",
    "gsk_",
    "xai-",
];

/// A shorter value could be in a name or a path by chance.
const SHORTEST_TELLING: usize = 6;

/// A secret of a sandbox, with its value. It is never stored.
#[derive(Clone)]
pub struct Secret {
    pub name: String,
    /// The host that gets the value. The command then has only a placeholder.
    pub host: Option<Pattern>,
    value: String,
}

/// Looks up each `NAME` or `NAME@HOST` in the caller's variables.
pub fn read(given: &[String], variables: &Variables) -> Result<Vec<Secret>> {
    given.iter().map(|given| Secret::read(given, variables)).collect()
}

impl Secret {
    /// A secret that the command gets as it is.
    pub fn shown((name, value): (String, String)) -> Self {
        Self { name, host: None, value }
    }

    fn read(given: &str, variables: &Variables) -> Result<Self> {
        let (name, rest) = given.split_at(given.find(['=', '@']).unwrap_or(given.len()));
        let value = variables.get(name).cloned().unwrap_or_default();
        if value.is_empty() || rest.starts_with('=') {
            let message = format!("the secret `{name}` is not in the environment");
            return Err(usage(message, "export it, and pass only its name"));
        }
        let secret = Self::shown((name.to_owned(), value));
        let Some(host) = rest.strip_prefix('@') else { return Ok(secret) };
        let host =
            Pattern::parse(host).map_err(|hint| usage(format!("the secret `{name}` names no host"), hint))?;
        if !is_variable_name(name) || http::HeaderValue::from_str(secret.trimmed()).is_err() {
            let message = format!("the secret `{name}` cannot stand in a header");
            return Err(usage(message, "give it a plain name, and a value on one line"));
        }
        Ok(Self { host: Some(host), ..secret })
    }

    /// The value as it is searched for: a command may trim it before it writes it.
    pub fn trimmed(&self) -> &str {
        match self.value.trim() {
            "" => &self.value,
            trimmed => trimmed,
        }
    }

    pub fn to_variable(&self) -> (String, String) {
        (self.name.clone(), self.value.clone())
    }

    /// The secret as a host's name would hold it.
    pub fn in_lower_case(&self) -> Self {
        Self { value: self.value.to_lowercase(), ..self.clone() }
    }

    /// What the command has in place of a bound secret. It is worth nothing by itself.
    pub fn placeholder(&self) -> String {
        let prefix = KEY_PREFIXES.iter().find(|prefix| self.trimmed().starts_with(**prefix));
        format!("{}{}", prefix.unwrap_or(&""), self.bare_placeholder())
    }

    /// The placeholder without a prefix. It is the same in every run, so a task's saved settings stay good.
    pub fn bare_placeholder(&self) -> String {
        format!("sandcast-placeholder-{:.24}", sha256_hex(&self.name))
    }
}

/// Refuses a record that would hold a secret's value.
pub fn refuse_in(record: &Record, secrets: &[Secret]) -> Result<()> {
    for secret in secrets {
        let Value::Object(fields) = json::value(record) else { continue };
        let is_telling = secret.trimmed().len() >= SHORTEST_TELLING;
        for (key, field) in &fields {
            let is_searched = key == "command" || (is_telling && !key.starts_with("secret"));
            if is_searched && mentions(field, secret.trimmed()) {
                let problem =
                    problem!(SecretFound, "the record's `{key}` would hold the value of `{}`", secret.name);
                let hint = "pass it only with `--secret`; in the command, let the container's shell expand it: sh -c '… \"$NAME\"'";
                return Err(problem.hint(hint).invalid());
            }
        }
    }
    Ok(())
}

fn mentions(field: &Value, text: &str) -> bool {
    match field {
        Value::String(own) => own.contains(text),
        Value::Array(items) => items.iter().any(|item| mentions(item, text)),
        Value::Object(members) => members.values().any(|member| mentions(member, text)),
        _ => false,
    }
}

/// Whether the path is of a workspace's file of settings that by custom holds keys.
pub fn is_settings_file(path: &str) -> bool {
    let name = paths::split(path).1;
    let is_sample = [".example", ".sample", ".template", ".dist"].iter().any(|ending| name.ends_with(ending));
    let is_settings = [".env", ".envrc", ".dev.vars"].contains(&name)
        || name.starts_with(".env.")
        || name.starts_with(".dev.vars.");
    is_settings && !is_sample
}

/// Whether the path, from the sandbox's root, is of a file that tools keep credentials in.
pub fn is_credential(path: &str) -> bool {
    // A project's own `.npmrc` is work, and is searched like any other file.
    let is_in_home =
        !path.starts_with("workspace/") && (path.ends_with("/.npmrc") || path.contains("/.ssh/id_"));
    is_in_home || CREDENTIAL_FILES.iter().any(|name| Path::new(path).ends_with(name))
}

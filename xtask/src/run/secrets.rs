//! What no record and no snapshot may hold.

use std::io::{self, Read};
use std::path::Path;

use memchr::memmem::Finder;
use serde_json::Value;

use super::Record;
use crate::host::terminal;
use crate::oci::tree::{File, Node};
use crate::oci::{Layer, paths};
use crate::support::{Code, Diagnostic, Exit, Result, json, printable, problem, quote, usage};

/// Wherever these stand, they are credentials or a shell's memory of them.
const LEFT_OUT: [&str; 20] = [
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

const CHUNK_BYTES: u64 = 1 << 20;
/// A shorter value could be in a name or a path by chance.
const SHORTEST_TELLING: usize = 6;

pub struct Secret {
    pub name: String,
    value: String,
}

/// The caller's variables with these names.
pub fn read(names: &[String]) -> Result<Vec<Secret>> {
    let hint = "export it, and pass only its name";
    let read_one = |given: &String| {
        let name = given.split('=').next().unwrap_or(given).to_owned();
        match std::env::var(&name) {
            Ok(value) if !value.is_empty() && name == *given => Ok(Secret { name, value }),
            _ => Err(usage(format!("the secret `{name}` is not in the environment"), hint)),
        }
    };
    names.iter().map(read_one).collect()
}

/// What a shell sources to have them.
pub fn script(secrets: &[Secret]) -> String {
    secrets
        .iter()
        .map(|Secret { name, value }| format!("export {}\n", quote::shell(&format!("{name}={value}"))))
        .collect()
}

/// Reads [`script`] back.
pub fn of_script(script: &str) -> Vec<Secret> {
    let words = shlex::split(script).unwrap_or_default();
    let pairs = words.iter().filter_map(|word| word.split_once('='));
    pairs.map(|(name, value)| Secret { name: name.into(), value: value.into() }).collect()
}

impl Secret {
    /// What is searched for: a command may trim the value before it writes it.
    fn core(&self) -> &str {
        Some(self.value.trim()).filter(|core| !core.is_empty()).unwrap_or(&self.value)
    }
}

pub fn refuse_in(record: &Record, secrets: &[Secret]) -> Result<()> {
    for secret in secrets {
        let fields = json::value(record);
        let is_told =
            |key: &str| key == "command" || (secret.core().len() >= SHORTEST_TELLING && key != "secrets");
        let mut fields = fields.as_object().into_iter().flatten();
        if let Some((key, _)) = fields.find(|(key, field)| is_told(key) && mentions(field, secret.core())) {
            let problem =
                problem!(SecretFound, "the record's `{key}` would hold the value of `{}`", secret.name);
            let hint = "pass it only with `--secret`; in the command, let the container's shell expand it: sh -c '… \"$NAME\"'";
            return Err(problem.hint(hint).invalid());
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

/// A workspace's file of settings that by custom holds keys.
pub fn is_settings_file(path: &str) -> bool {
    let name = paths::split(path).1;
    let is_sample = [".example", ".sample", ".template", ".dist"].iter().any(|ending| name.ends_with(ending));
    !is_sample
        && ([".env", ".envrc", ".dev.vars"].contains(&name)
            || name.starts_with(".env.")
            || name.starts_with(".dev.vars."))
}

/// Leaves credential files out of a layer, and refuses it if what remains holds a secret.
pub fn screen(layer: &mut Layer<File>, secrets: &[Secret], is_left_out: impl Fn(&str) -> bool) -> Result<()> {
    for (path, _) in layer
        .entries
        .extract_if(.., |(path, file)| !file.is_folder() && (is_credential(path) || is_left_out(path)))
    {
        terminal::progress("Leaving out", printable(&format!("/{path}")));
    }
    let mut findings = Vec::new();
    for (name, value) in secrets.iter().map(|secret| (&secret.name, secret.core())) {
        let finder = Finder::new(value);
        for (path, file) in &layer.entries {
            if holds(path, file, &finder)? {
                let message =
                    format!("nothing was saved: /{} holds the value of `{name}`", path.replace(value, "***"));
                findings.push(Diagnostic::new(Code::SecretFound, message));
            }
        }
    }
    Exit::Refused.unless_empty(findings)
}

fn is_credential(path: &str) -> bool {
    // A project's own `.npmrc` is work, and is searched like any other file.
    let is_in_home =
        !path.starts_with("workspace/") && (path.ends_with("/.npmrc") || path.contains("/.ssh/id_"));
    is_in_home || LEFT_OUT.iter().any(|name| Path::new(path).ends_with(name))
}

/// In its content, name, target or attributes.
fn holds(path: &str, file: &File, secret: &Finder) -> io::Result<bool> {
    let mut about = [path.as_bytes(), file.facts.link.as_bytes()]
        .into_iter()
        .chain(file.facts.attributes.values().map(Vec::as_slice));
    let (mut is_held, mut content, mut window) =
        (about.any(|bytes| secret.find(bytes).is_some()), file.content.open()?, Vec::new());
    while !is_held && (&mut content).take(CHUNK_BYTES).read_to_end(&mut window)? > 0 {
        is_held = secret.find(&window).is_some();
        window.drain(..window.len().saturating_sub(secret.needle().len()));
    }
    Ok(is_held)
}

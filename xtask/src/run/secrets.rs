//! What no record and no snapshot may hold.

use std::io::{self, Read, Write};
use std::path::Path;

use base64::prelude::*;
use hyper::header::HeaderValue;
use memchr::memmem::Finder;
use serde_json::Value;

use super::Record;
use crate::host::address::Pattern;
use crate::host::terminal;
use crate::manifest::kinds::env::is_variable_name;
use crate::oci::tree::{File, Node};
use crate::oci::{Layer, paths, sha256_hex};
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

#[derive(Clone)]
pub struct Secret {
    pub name: String,
    /// The one that gets the value, where the command does not.
    pub host: Option<String>,
    value: String,
}

/// The caller's variables, each given as `NAME` or `NAME@HOST`.
pub fn read(given: &[String]) -> Result<Vec<Secret>> {
    let read_one = |given: &String| {
        let (name, rest) = given.split_at(given.find(['=', '@']).unwrap_or(given.len()));
        let value = std::env::var(name).ok().filter(|value| !value.is_empty() && !rest.starts_with('='));
        let value = value.ok_or_else(|| {
            usage(
                format!("the secret `{name}` is not in the environment"),
                "export it, and pass only its name",
            )
        })?;
        let secret = Secret { name: name.into(), host: rest.strip_prefix('@').map(str::to_owned), value };
        match secret.host.as_deref().map(Pattern::parse) {
            Some(Err(hint)) => Err(usage(format!("the secret `{name}` names no host"), hint)),
            Some(_) if !is_variable_name(name) || HeaderValue::from_str(secret.core()).is_err() => {
                Err(usage(
                    format!("the secret `{name}` cannot stand in a header"),
                    "give it a plain name, and a value on one line",
                ))
            }
            _ => Ok(secret),
        }
    };
    given.iter().map(read_one).collect()
}

/// What a shell sources to have them.
pub fn script(secrets: &[Secret]) -> String {
    secrets
        .iter()
        .filter(|secret| secret.host.is_none())
        .map(|Secret { name, value, .. }| format!("export {}\n", quote::shell(&format!("{name}={value}"))))
        .collect()
}

/// Reads [`script`] back.
pub fn of_script(script: &str) -> Vec<Secret> {
    let words = shlex::split(script).unwrap_or_default();
    let pairs = words.iter().filter_map(|word| word.split_once('='));
    pairs.map(|(name, value)| Secret { name: name.into(), host: None, value: value.into() }).collect()
}

impl Secret {
    /// As a host's name would hold it.
    pub fn in_lower_case(&self) -> Self {
        Self { value: self.value.to_lowercase(), ..self.clone() }
    }

    /// The same in every run, so that a task's saved settings stay good. It is worth nothing by itself.
    pub fn placeholder(&self) -> String {
        format!("sandcast-placeholder-{:.24}", sha256_hex(&self.name))
    }

    /// In place of the placeholder, which a Basic login hides in base64.
    pub fn put_into(&self, header: &mut HeaderValue) {
        let put = |bytes: &[u8]| replace(bytes, self.placeholder().as_bytes(), self.core().as_bytes());
        let login = header
            .as_bytes()
            .split_at_checked(6)
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"basic "));
        let new = match login.and_then(|(_, encoded)| BASE64_STANDARD.decode(encoded.trim_ascii()).ok()) {
            Some(login) => format!("Basic {}", BASE64_STANDARD.encode(put(&login))).into_bytes(),
            None => put(header.as_bytes()),
        };
        if let Ok(new) = HeaderValue::from_bytes(&new) {
            *header = new;
        }
    }

    /// What is searched for: a command may trim the value before it writes it.
    fn core(&self) -> &str {
        Some(self.value.trim()).filter(|core| !core.is_empty()).unwrap_or(&self.value)
    }
}

pub fn refuse_in(record: &Record, secrets: &[Secret]) -> Result<()> {
    for secret in secrets {
        let fields = json::value(record);
        let is_told = |key: &str| {
            key == "command" || (secret.core().len() >= SHORTEST_TELLING && !key.starts_with("secret"))
        };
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

pub fn is_credential(path: &str) -> bool {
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

/// Writes `***` for each secret, however the stream is cut.
pub struct Masked<W: Write> {
    inner: W,
    secrets: Vec<Secret>,
    held: Vec<u8>,
}

impl<W: Write> Masked<W> {
    pub fn new(inner: W, secrets: &[Secret]) -> Self {
        Self { inner, secrets: secrets.to_vec(), held: Vec::new() }
    }
}

impl<W: Write> Write for Masked<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let all = masked(&[&self.held, bytes].concat(), &self.secrets);
        let starts = self
            .secrets
            .iter()
            .flat_map(|secret| (1..secret.core().len()).map(|end| &secret.core().as_bytes()[..end]));
        let (clear, doubtful) = all.split_at(
            all.len() - starts.filter(|start| all.ends_with(start)).map(<[u8]>::len).max().unwrap_or(0),
        );
        self.held = doubtful.to_vec();
        self.inner.write_all(clear).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<W: Write> Drop for Masked<W> {
    fn drop(&mut self) {
        let _ = self.inner.write_all(&self.held);
    }
}

pub fn masked(bytes: &[u8], secrets: &[Secret]) -> Vec<u8> {
    secrets.iter().fold(bytes.to_vec(), |bytes, secret| replace(&bytes, secret.core().as_bytes(), b"***"))
}

pub fn is_in(file: &File, secrets: &[Secret]) -> io::Result<bool> {
    secrets.iter().try_fold(false, |is_in, secret| Ok(is_in || holds("", file, &Finder::new(secret.core()))?))
}

fn replace(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let (mut result, mut end) = (Vec::with_capacity(bytes.len()), 0);
    for start in memchr::memmem::find_iter(bytes, old) {
        result.extend([&bytes[end..start], new].concat());
        end = start + old.len();
    }
    result.extend(&bytes[end..]);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_however_the_stream_is_cut() {
        let (secrets, text) = (of_script("export 'A=abab\n' B=other"), b"aabab and other, ab");
        for size in 1..text.len() {
            let mut written = Vec::new();
            text.chunks(size).fold(Masked::new(&mut written, &secrets), |mut log, chunk| {
                log.write_all(chunk).map(|()| log).unwrap()
            });
            assert_eq!(written, b"a*** and ***, ab");
        }
    }
}

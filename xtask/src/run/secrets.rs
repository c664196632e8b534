//! What no record and no snapshot may hold.

use std::io::{self, Read};
use std::path::Path;

use memchr::memmem::Finder;

use super::Record;
use crate::host::terminal;
use crate::oci::Layer;
use crate::oci::tree::{File, Node};
use crate::support::{Code, Diagnostic, Exit, Result, printable, problem, usage};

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

pub fn refuse_in(record: &Record, secrets: &[Secret]) -> Result<()> {
    if secrets.iter().any(|secret| record.command.iter().any(|word| word.contains(&secret.value))) {
        let problem = problem!(SecretFound, "the command holds the value of a secret, and would be recorded");
        return Err(problem.hint("let the container's shell expand it: sh -c '… \"$NAME\"'").invalid());
    }
    Ok(())
}

/// Leaves credential files out of a layer, and refuses it if what remains holds a secret.
pub fn screen(layer: &mut Layer<File>, secrets: &[Secret]) -> Result<()> {
    for (path, _) in layer.entries.extract_if(.., |(path, file)| !file.is_folder() && is_credential(path)) {
        terminal::progress("Leaving out", printable(&format!("/{path}")));
    }
    let mut findings = Vec::new();
    for Secret { name, value } in secrets {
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

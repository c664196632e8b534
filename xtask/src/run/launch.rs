//! Sandcast's own folder in a container, and starting the command through it.
//!
//! The engine shows a container's environment to anyone who asks, and copies it into a commit. So secrets go into a
//! file on a volume, which a shell reads before it becomes the command, and which goes with the container.

use super::secrets::{self, Secret};
use crate::engine::Container;
use crate::support::{Result, problem};

pub const FOLDER: &str = ".sandcast";
pub const SHELL: &str = "/bin/sh";
const ENVIRONMENT: &str = "/.sandcast/env";

pub fn volume_flag() -> String {
    format!("--volume=/{FOLDER}")
}

pub fn files(secrets: &[Secret]) -> Vec<(String, Vec<u8>)> {
    vec![(ENVIRONMENT[1..].to_owned(), secrets::script(secrets).into_bytes())]
}

pub fn through_shell(command: &[String]) -> Vec<String> {
    [&[SHELL, "-c", &format!(". {ENVIRONMENT} && exec \"$@\""), "sandcast"].map(String::from), command]
        .concat()
}

/// For a call that did not start the container, and so was never given them.
pub fn secrets_of(container: &Container, names: &[String]) -> Result<Vec<Secret>> {
    let script = if names.is_empty() { None } else { container.file(ENVIRONMENT)? };
    let found = secrets::of_script(&script.unwrap_or_default());
    match names.iter().find(|name| found.iter().all(|secret| secret.name != **name)) {
        Some(name) => Err(problem!(
            SecretFound,
            "nothing was saved: the value of `{name}` is lost, and cannot be searched for"
        )
        .refused()),
        None => Ok(found),
    }
}

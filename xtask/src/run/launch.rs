//! Sandcast's own folders in a container, and starting a command through them.
//!
//! The engine shows a container's environment to anyone who asks, and copies it into a commit. So secrets go into a
//! file on a volume, which a shell reads before it becomes the command, and which goes with the container.

use super::network::Gate;
use super::secrets::{self, Secret};
use crate::engine::Container;
use crate::support::{Result, problem, quote};

/// Above all of them. No snapshot has it.
pub const FOLDER: &str = ".sandcast";
/// In memory, and open to the container's user.
pub const OWN: &str = "/.sandcast/own";
pub const SHELL: &str = "/bin/sh";
const VOLUME: &str = "/.sandcast/secrets";

pub fn own_flag() -> String {
    format!("--tmpfs={OWN}:mode=1777")
}

pub fn volume_flag() -> String {
    format!("--volume={VOLUME}")
}

pub fn secrets_file(secrets: &[Secret]) -> (String, Vec<u8>) {
    (format!("{}/env", &VOLUME[1..]), secrets::script(secrets).into_bytes())
}

/// The first command of a container. It leaves its variables for [`later`], and its id for [`idle`].
pub fn first(command: &[String], gate: Option<&Gate>, has_secrets: bool) -> Vec<String> {
    let mut variables = gate.map(Gate::exports).unwrap_or_default();
    variables.extend(has_secrets.then(|| format!(". {VOLUME}/env\n")));
    let setup = gate.map(Gate::setup).unwrap_or_default();
    through_shell(
        &format!(
            "echo $$ > {OWN}/pid\n{setup}\nprintf %s {} > {OWN}/env\n. {OWN}/env",
            quote::shell(&variables)
        ),
        command,
    )
}

pub fn later(command: &[String]) -> Vec<String> {
    through_shell(&format!("test ! -e {OWN}/env || . {OWN}/env"), command)
}

/// What a container in a pool runs. It passes signals on to the command, which is no child of its own.
pub fn idle() -> Vec<String> {
    let script = format!(
        "for signal in HUP INT TERM; do trap \"kill -$signal \\$(cat {OWN}/pid)\" $signal; done\nwhile :; do sleep 86400 & wait; done"
    );
    vec![SHELL.into(), "-c".into(), script]
}

/// For a call that did not start the container, and so was never given them.
pub fn secrets_of(container: &Container, names: &[String]) -> Result<Vec<Secret>> {
    let script = if names.is_empty() { None } else { container.file(&format!("{VOLUME}/env"))? };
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

fn through_shell(script: &str, command: &[String]) -> Vec<String> {
    [&[SHELL, "-c", &format!("{script}\nexec \"$@\""), "sandcast"].map(String::from), command].concat()
}

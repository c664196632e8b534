//! The guest: the first process of a sandbox. It runs commands, moves files and carries connections for sandcast.
//!
//! It is one static program that needs nothing of the image. It holds no hidden secret and decides nothing: a command
//! that takes it over gains only what root in the container has.

mod access;
mod account;
mod archive;
mod clock;
mod dns;
mod entrance;
mod everyone;
mod files;
mod folder;
mod index;
mod launch;
mod network;
mod pod;
mod process;
mod server;
mod state;
mod stdio;
mod supervisor;
mod usage;
mod watchers;

use std::io::{self, Write};
use std::process::ExitCode;

/// The exit code of a failure that is the guest's own.
const OWN_FAILURE: u8 = 125;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let words: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let outcome = match words[..] {
        ["serve", "handover"] => entrance::Entrance::handed_over().and_then(server::run),
        ["serve", "bridged"] => entrance::Entrance::bridged().and_then(server::run),
        ["serve", "pod", name, key, seconds, state] => {
            pod::begin(name, key, seconds, state).and_then(server::run_in_pod)
        }
        ["install"] => pod::install().map(|()| 0),
        ["fill"] => pod::fill().map(|()| 0),
        ["bridge"] => entrance::bridge().map(|()| 0),
        ["launch", plan, ref command @ ..] => launch::become_command(plan, command),
        _ => Err(io::Error::other("this program is started by sandcast")),
    };
    match outcome {
        Ok(code) => code.into(),
        Err(error) => {
            complain(error);
            OWN_FAILURE.into()
        }
    }
}

fn complain(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "sandcast: {message}");
}

/// Names the path in an error about it.
fn at(path: impl AsRef<std::path::Path>) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.as_ref().display()))
}

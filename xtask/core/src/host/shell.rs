//! One-shot commands, on xshell: each starts, ends by itself, and its output is read whole. No real shell is involved,
//! so an interpolated value is always one argument. A process that is piped or killed is a [`super::Process`].

use xshell::{Cmd, Shell};

use super::output::{Output, unstarted};
use crate::support::{Code, Result, problem};

/// The shell that `xshell::cmd!` takes, in the current folder.
pub fn new() -> Result<Shell> {
    Shell::new().map_err(|error| {
        problem!(Io, "cannot run a program from here")
            .because(error)
            .hint("change to a folder that exists")
            .outside()
    })
}

/// What the command printed, whether or not it succeeded.
pub fn output(command: Cmd) -> Result<Output> {
    bytes(command).map(|output| Output::of(&output))
}

/// The command's standard output, or a failure of this code with its last words.
pub fn read(command: Cmd, code: Code) -> Result<String> {
    let program = program_of(&command);
    Ok(output(command)?.checked(code, &program)?.stdout)
}

pub(super) fn bytes(command: Cmd) -> Result<std::process::Output> {
    let program = program_of(&command);
    command.ignore_status().output().map_err(|error| unstarted(&program, error))
}

fn program_of(command: &Cmd) -> String {
    command.to_string().split(' ').next().unwrap_or_default().to_owned()
}

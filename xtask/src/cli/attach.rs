//! `sandbox attach`: this program's terminal, joined to one of a named sandbox's.

use sandcast_core::cli::Outcome;
use sandcast_core::host::terminal;
use sandcast_core::support::Result;
use serde_json::json;

use super::console::Stdio;
use super::outcome;
use crate::run::sandbox::Sandboxes;
use crate::sandbox::record::exit_code;
use crate::service::Console;
use crate::service::named::{Arrival, Purpose, join_terminal};

const SHELL: [&str; 3] = ["sh", "-c", "command -v bash > /dev/null && exec bash; exec sh"];

/// Exits as the command did, or with 0 after Ctrl-P Ctrl-Q.
pub fn attach(sandboxes: &Sandboxes, name: &str, command: &[String]) -> Result<Outcome> {
    let console = Stdio::of(sandboxes.context).visiting();
    let turn = sandboxes.turn(name)?;
    let guest = turn.bring_back()?;
    let (joined, arrival) = match turn.named()?.main_terminal() {
        Some(running) if command.is_empty() && guest.exit_of(running.process)?.is_none() => {
            (running, Arrival::Later)
        }
        _ => {
            let command = if command.is_empty() { &SHELL.map(String::from) } else { command };
            (turn.start_terminal(&guest, command, console.terminal(), Purpose::Extra)?, Arrival::AtTheStart)
        }
    };
    drop(turn);
    let Some(exit) = join_terminal(&guest, joined, arrival, &console)? else {
        say_left(name);
        return Ok(Outcome::new(&json!({ "exitCode": null }), String::new()));
    };
    Ok(outcome::of_command(Ok(exit_code(exit))))
}

pub fn say_left(name: &str) {
    terminal::diagnostic("");
    terminal::progress(
        "Left",
        format!("{name}, where all goes on; `sandcast sandbox attach {name}` joins it again"),
    );
}

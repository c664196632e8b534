//! The program behind `cargo xtask`. It runs `render`, `check` and `pins` itself. For any other command it has cargo
//! compile and start the smallest program that has that command.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use clap::Parser;
use sandcast_core::cli::{Check, Cli, Pins, Render};
use sandcast_core::host::{cargo, terminal};
use sandcast_core::support::Exit;

#[derive(clap::Subcommand)]
enum Command {
    Render(Render),
    Check(Check),
    Pins(Pins),
}

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    if let Some(package) = other_package(&arguments) {
        let error = cargo::run(package).arg("--").args(arguments).exec();
        terminal::diagnostic(&format!("error: cannot run cargo: {error}"));
        return ExitCode::from(Exit::Outside as u8);
    }
    let cli = Cli::<Command>::parse();
    cli.execute(|cwd| match &cli.command {
        Command::Render(command) => command.run(cwd),
        Command::Check(command) => command.run(cwd),
        Command::Pins(command) => command.run(cwd),
    })
}

/// The package that has the command in these arguments, unless it is this one.
fn other_package(arguments: &[OsString]) -> Option<&'static str> {
    // Only the whole program has the store of runs, which `--against run:ID` reads.
    let names_run = arguments.iter().any(|word| word.to_string_lossy().contains("run:"));
    match verb(arguments) {
        Some("render" | "check" | "pins") => None,
        Some("check-image" | "images" | "publish" | "release") if !names_run => Some("sandcast-images"),
        _ => Some("xtask"),
    }
}

/// The first argument that is neither a global flag nor the value of `-C`.
fn verb(arguments: &[OsString]) -> Option<&str> {
    let mut words = arguments.iter();
    loop {
        match words.next()?.to_str()? {
            "-C" | "-vC" => drop(words.next()),
            "--json" | "--verbose" | "-v" => {}
            word if word.starts_with("-C") || word.starts_with("-vC") => {}
            word => return Some(word),
        }
    }
}

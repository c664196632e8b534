//! `check-image` and `images` alone, for `cargo xtask`. The core's `main.rs` chooses this program.

use std::process::ExitCode;

use clap::Parser;
use sandcast_core::cli::Cli;
use sandcast_core::support::{Result, usage};
use sandcast_images::cli::{CheckImage, Images, execute};
use sandcast_images::image::{Context, Image};

#[derive(clap::Subcommand)]
enum Command {
    CheckImage(CheckImage),
    Images(Images),
}

fn main() -> ExitCode {
    execute(&Cli::parse(), no_runs, |command, context| match command {
        Command::CheckImage(command) => command.run(context),
        Command::Images(command) => command.run(context),
    })
}

fn no_runs(_: &Context, name: &str) -> Result<Image> {
    Err(usage(
        format!("this part of sandcast cannot read `{name}`"),
        "use `cargo xtask`, or the whole `sandcast`",
    ))
}

//! The two commands that `cargo xtask` runs without the rest of sandcast, and the start of every command that may
//! use the engine or a registry.

mod check_image;
mod images;

use std::process::ExitCode;

pub use check_image::CheckImage;
pub use images::Images;
use sandcast_core::cli::{Cli, Outcome};
use sandcast_core::support::Result;

use crate::image::{Context, ImageOfRun};

/// Makes the [`Context`], gives it to `dispatch`, and prints the outcome with the context's notes.
pub fn execute<Command: clap::Subcommand>(
    cli: &Cli<Command>,
    image_of_run: ImageOfRun,
    dispatch: fn(&Command, &Context) -> Result<Outcome>,
) -> ExitCode {
    cli.execute(|cwd| {
        let context =
            Context { build_secrets: cli.build_secret.clone(), ..Context::new(cwd, cli.json, image_of_run)? };
        let outcome = dispatch(&cli.command, &context).unwrap_or_else(Outcome::from);
        Ok(outcome.with_notes(context.take_notes()))
    })
}

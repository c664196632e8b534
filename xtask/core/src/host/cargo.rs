//! Having cargo compile and start another package of this repository. Only the programs behind `cargo xtask` do that.

use std::process::Command;

/// Prepares `cargo run` for this package. The workspace is found from the current folder, as it was for `cargo xtask`.
pub fn run(package: &str) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["run", "--quiet", "--package", package]);
    // The outer cargo set these for this package. Some build scripts watch them, and would run again.
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
    }
    cargo
}

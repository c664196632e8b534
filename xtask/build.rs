//! Builds the guest as a static program, which `src/backend/program.rs` puts into sandcast.
//!
//! `SANDCAST_GUESTS` may name a folder with `guest-x86_64` and `guest-aarch64`, which are then taken as they are. That
//! is how a release has both, and how a Mac, which cannot build one, gets any.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=SANDCAST_GUESTS");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for architecture in ARCHITECTURES {
        let name = format!("guest-{architecture}");
        let is_own =
            env::var("CARGO_CFG_TARGET_OS")? == "linux" && env::var("CARGO_CFG_TARGET_ARCH")? == architecture;
        let program = match env::var_os("SANDCAST_GUESTS") {
            Some(folder) => {
                let given = Path::new(&folder).join(&name);
                println!("cargo::rerun-if-changed={}", given.display());
                std::fs::read(&given).map_err(|error| format!("{}: {error}", given.display()))?
            }
            None if is_own => std::fs::read(build_guest(&out)?)?,
            None => Vec::new(),
        };
        std::fs::write(out.join(name), program)?;
    }
    Ok(())
}

/// Gives the path of the program.
fn build_guest(out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    for input in ["guest", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    // The outer cargo has its own folders locked. This one stands beside `debug` and `release`, which then share it.
    let folder = out.ancestors().nth(4).ok_or("OUT_DIR is in no target folder")?.join("guest-build");
    // With no `--target`, the flag for a static program would also reach the macros that the compiler loads.
    let target = env::var("TARGET")?;
    let status = Command::new(env::var("CARGO")?)
        .args([
            "build",
            "--quiet",
            "--package=sandcast-guest",
            "--profile=guest",
            "--target",
            &target,
            "--target-dir",
        ])
        .arg(&folder)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        // Under clippy this names clippy itself.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .status()?;
    if !status.success() {
        return Err("the guest did not build; a static program needs the C library's libc.a, as in Debian's libc6-dev or Fedora's glibc-static".into());
    }
    Ok(folder.join(target).join("guest/sandcast-guest"))
}

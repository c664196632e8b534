//! The guest program, which `xtask/build.rs` has put into this one.

use sandcast_core::support::{Result, problem};

/// Each is empty if this build has no guest for that architecture.
const GUESTS: [(&str, &[u8]); 2] = [
    ("amd64", include_bytes!(concat!(env!("OUT_DIR"), "/guest-x86_64"))),
    ("arm64", include_bytes!(concat!(env!("OUT_DIR"), "/guest-aarch64"))),
];

/// The guest for a machine of this architecture. An image of another one runs under emulation, but the guest does not.
pub fn for_architecture(architecture: &str) -> Result<&'static [u8]> {
    match GUESTS.iter().find(|(name, _)| *name == architecture) {
        Some((_, program)) if !program.is_empty() => Ok(program),
        _ => {
            let problem =
                problem!(Engine, "this build of sandcast cannot run sandboxes on an {architecture} engine");
            Err(problem.hint("take sandcast from a release, which has what amd64 and arm64 need").outside())
        }
    }
}

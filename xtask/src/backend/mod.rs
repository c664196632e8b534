//! Where sandboxes live. A back end only starts, reaches and removes containers: the [`Guest`] does all else.
//!
//! `tests/it/backends.rs` holds every back end to what is written here.

pub mod calls;
mod docker;
pub mod fake;
mod guest;
pub mod kubernetes;
mod process;
mod program;

use std::fs::File;

pub use docker::Docker;
pub use guest::{Frozen, Guest, Touched, runtime, use_all_cores};
pub use kubernetes::Kubernetes;
pub use process::{Control, Finished, Input, Outputs, Process};
use sandcast_core::oci::Digest;
use sandcast_core::support::{Failure, problem};

use crate::sandbox::Spec;
use crate::sandbox::spec::Mount;

/// What starts, reaches and removes containers. All that happens inside one is the guest's job.
pub trait Backend: Send + Sync {
    /// What tells this back end from any other. It is stored with each sandbox, which no other back end may touch.
    fn identity(&self) -> String;

    /// Makes a container whose only process is the guest, and connects to that.
    /// After a failure a container may exist, and [`Self::remove`] takes it.
    fn start(&self, launch: &Launch) -> Result<Guest, Error>;

    /// Connects to the guest of a container that runs. Any number of connections may be open.
    fn connect(&self, name: &str) -> Result<Guest, Error>;

    /// Starts a container again with its files as they were, and connects to the guest. No command runs again.
    fn restart(&self, name: &str) -> Result<Guest, Error>;

    /// Kills all processes of a container at once, and keeps its files. One that is stopped or gone stays so.
    fn stop(&self, name: &str) -> Result<(), Error>;

    /// Removes a container with all that was made for it. One that is gone stays so.
    fn remove(&self, name: &str) -> Result<(), Error>;

    fn exists(&self, name: &str) -> Result<bool, Error>;

    /// Says which run a container from a pool now belongs to, where that can be changed.
    fn relabel(&self, _name: &str, _run: &str) -> Result<(), Error> {
        Ok(())
    }

    /// Why a container is gone, as far as the back end still knows.
    fn cause_of_loss(&self, _name: &str) -> String {
        "something other than sandcast has removed its container".to_owned()
    }

    /// How a user gets their work out of a stopped container, and then removes it.
    fn rescue_hint(&self, name: &str) -> String;
}

/// A container to start.
pub struct Launch<'a> {
    pub name: &'a str,
    /// The id of its run, for a label.
    pub run: &'a str,
    pub image: &'a Digest,
    /// The image's reference by digest, if a registry has it.
    pub place: Option<&'a str>,
    pub spec: &'a Spec,
    pub mounts: &'a [Mount],
    /// The sandbox's lock, if that is a file. A process that works on the container and could outlive this one must hold it too.
    pub lock: Option<&'a File>,
}

/// Why a back end could not do something.
#[derive(Debug)]
pub enum Error {
    /// The container has stopped, or is gone.
    NotRunning,
    /// There is no such container.
    Gone,
    /// The back end does not answer, so nothing is known of the container.
    Unreachable(Failure),
    Failed(Failure),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let hint = "something other than sandcast did that, such as the engine's own client or a restart";
        match error {
            Error::NotRunning => problem!(Engine, "the container has stopped").hint(hint).outside(),
            Error::Gone => problem!(Engine, "the container was removed").hint(hint).outside(),
            Error::Unreachable(failure) | Error::Failed(failure) => failure,
        }
    }
}

/// The failure of a container that never came to run its command.
pub fn not_started(cause: impl std::fmt::Display) -> Failure {
    let problem = problem!(Engine, "the container did not start").because(cause.to_string());
    problem.hint("check the runtime, network and user").outside()
}

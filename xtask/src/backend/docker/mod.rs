//! Sandboxes on Docker or Podman, through the engine's own client.
//!
//! The guest is reached in one of two ways. Where the engine shares this machine's kernel, it is handed a socket.
//! Anywhere else it is copied in, and each connection is the streams of an `exec`.

mod bridge;
mod flags;
mod handover;

use std::path::PathBuf;

use handover::Handover;
use sandcast_core::host::{Home, undo};
use sandcast_core::oci::{Platform, sha256_hex};
use sandcast_core::support::{Failure, Result};
use sandcast_images::engine::Engine;

use super::{Backend, Error, Guest, Launch, not_started, program};

/// The back end for Docker and Podman.
pub struct Docker {
    engine: Engine,
    /// Holds one folder for each container that is handed a socket.
    channels: PathBuf,
    /// A label's value that is the same for all containers of one store.
    store: String,
    /// Tells this machine's engine from another's at the same address, where machines share the store.
    machine: String,
}

impl Docker {
    /// The back end on this engine, for the store in this home folder.
    pub fn new(engine: &Engine, home: &Home) -> Result<Self> {
        engine.prefer_socket();
        let store = format!("{:.12}", sha256_hex(home.state("")?.as_os_str().as_encoded_bytes()));
        Ok(Self { engine: engine.clone(), channels: home.state("channels")?, store, machine: String::new() })
    }

    /// Makes the back end's identity name this machine too, since other machines share the store.
    pub fn for_shared_store(self) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self { machine: format!(" on {host}, for the state folder {}", self.store), ..self }
    }

    fn can_hand_over(&self, launch: &Launch) -> bool {
        let wants_streams = std::env::var("SANDCAST_RELAY").is_ok_and(|way| way == "streams");
        // A runtime such as gVisor has a kernel of its own.
        !wants_streams && launch.spec.runtime.is_none() && self.engine.shares_kernel()
    }

    /// Runs the client to its end, which no signal cuts short. It holds the sandbox's lock as its input, so that if
    /// sandcast is killed, nobody looks for the container before the client has made it.
    fn create(&self, launch: &Launch, arguments: Vec<String>) -> Result<()> {
        let mut client = self.engine.command(arguments);
        if let Some(lock) = launch.lock.map(std::fs::File::try_clone).transpose()? {
            client = client.with(|client| client.stdin_file(lock));
        }
        let output = undo::undisturbed(|| client.shielded())?;
        if !output.succeeded {
            let words = output.stderr.lines().find(|line| !line.starts_with("WARNING"));
            return Err(not_started(words.unwrap_or(output.last_words())));
        }
        Ok(())
    }

    /// Waits for a guest that was just started to take its socket.
    fn hand_over(&self, name: &str, handover: Handover) -> Result<Guest, Error> {
        while !handover.try_finish()? {
            if !self.is_running(name)? || handover.is_overdue() {
                return Err(self.last_words(name).into());
            }
        }
        handover::connect(&self.channels.join(name))
    }

    /// Why a guest did not come up.
    fn last_words(&self, name: &str) -> Failure {
        let logs = self.engine.command(["logs", "--tail=5", name]).output();
        let failure = not_started(logs.as_ref().map_or("", |logs| logs.last_words()));
        let hint =
            "if the engine cannot run a program from sandcast's state folder, set SANDCAST_RELAY=streams";
        failure.advising(sandcast_core::support::Code::Engine, hint)
    }

    fn is_running(&self, name: &str) -> Result<bool, Error> {
        self.engine.runs_container(name).map_err(Error::Unreachable)
    }
}

impl Backend for Docker {
    fn identity(&self) -> String {
        self.engine.identity() + &self.machine
    }

    fn start(&self, launch: &Launch) -> Result<Guest, Error> {
        let flags = flags::of(launch, &self.engine, &self.store)?;
        let image = launch.image.to_string();
        if !self.can_hand_over(launch) {
            let guest = program::for_architecture(&self.engine.platform()?.architecture)?;
            self.create(launch, [vec!["create".into()], flags, bridge::arguments(image)].concat())?;
            bridge::copy_in(&self.engine, launch.name, guest)?;
            self.engine.read(&["start", launch.name]).map_err(not_started)?;
            return bridge::connect(&self.engine, launch.name).map_err(|failure| not_started(failure).into());
        }
        let folder = self.channels.join(launch.name);
        handover::prepare(&folder, program::for_architecture(&Platform::native().architecture)?)?;
        let handover = Handover::begin(&folder)?;
        let run = vec!["run".into(), "--detach".into()];
        self.create(launch, [run, flags, handover::arguments(&folder, image)].concat())?;
        self.hand_over(launch.name, handover)
    }

    fn connect(&self, name: &str) -> Result<Guest, Error> {
        let folder = self.channels.join(name);
        if fs_err::exists(&folder)? {
            return handover::connect(&folder);
        }
        match bridge::connect(&self.engine, name) {
            Err(_) if !self.is_running(name)? => Err(Error::NotRunning),
            connected => Ok(connected?),
        }
    }

    fn restart(&self, name: &str) -> Result<Guest, Error> {
        if !self.exists(name)? {
            return Err(Error::Gone);
        }
        self.stop(name)?;
        let folder = self.channels.join(name);
        if !fs_err::exists(&folder)? {
            self.engine.read(&["start", name])?;
            return Ok(bridge::connect(&self.engine, name)?);
        }
        let handover = Handover::begin(&folder)?;
        self.engine.read(&["start", name])?;
        self.hand_over(name, handover)
    }

    fn stop(&self, name: &str) -> Result<(), Error> {
        match self.engine.read(&["stop", "-t0", name]) {
            Err(failure) if self.is_running(name)? => Err(failure.into()),
            _ => Ok(()),
        }
    }

    fn remove(&self, name: &str) -> Result<(), Error> {
        self.engine.remove_container(name)?;
        let folder = self.channels.join(name);
        if fs_err::exists(&folder)? {
            fs_err::remove_dir_all(folder)?;
        }
        Ok(())
    }

    fn exists(&self, name: &str) -> Result<bool, Error> {
        self.engine.has_container(name).map_err(Error::Unreachable)
    }

    fn rescue_hint(&self, name: &str) -> String {
        let client = if self.engine.is_podman() { "podman" } else { "docker" };
        format!("`{client} cp {name}:/workspace .`, then `{client} rm {name}` with `-v`")
    }
}

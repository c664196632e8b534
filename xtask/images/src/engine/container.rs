//! A container that is removed, by its id, when it is dropped or a signal ends the program.

use std::path::Path;
use std::time::Duration;

use sandcast_core::host::{Process, Undo, undo};
use sandcast_core::support::{Code, Result};

use super::{Engine, Lease};

/// How often a removal that another call has begun is looked at, a tenth of a second apart.
const REMOVAL_LOOKS: usize = 300;

/// A running container for a build's own use. Dropping it removes it.
pub struct Container {
    pub id: String,
    engine: Engine,
    _remove: Undo,
}

impl Engine {
    /// A container for one step of a command, such as a check. `arguments` are those of `docker create`.
    pub fn create(&self, arguments: &[impl AsRef<str>]) -> Result<Container> {
        self.reclaim_unrecorded()?;
        let lease = Lease::take(&self.home)?;
        // The engine writes the id to a file, so that it is known even if sandcast is killed during `create`.
        let option = format!("--cidfile={}", lease.id_file().display());
        let engine = self.clone();
        let remove = undo::later(move || {
            engine.remove_noted(&lease.id_file());
            lease.end();
        });
        let create = self.command(["create", &option].into_iter().chain(arguments.iter().map(AsRef::as_ref)));
        // A signal waits, so that the guard finds the container's id.
        let id = undo::undisturbed(|| create.shielded())?.checked(Code::Engine, self.program())?.stdout;
        Ok(Container { id, engine: self.clone(), _remove: remove })
    }

    /// A running container for [`Container::exec`]. A shell that waits on its open input keeps any image
    /// alive, whatever its entrypoint.
    pub fn start_idle(&self, image: &str, options: &[&str]) -> Result<Container> {
        let container = self.create(&[options, &["--interactive", "--entrypoint=sh", image]].concat())?;
        self.read(&["start", &container.id]).map(|_| container)
    }

    /// Whether the engine has a container of this name. The filter matches a part too, so the name must be unique.
    pub fn has_container(&self, name: &str) -> Result<bool> {
        self.lists(&["ps", "--quiet", "--all", &filter_for(name)])
    }

    /// Whether a container of this name is running.
    pub fn runs_container(&self, name: &str) -> Result<bool> {
        self.lists(&["ps", "--quiet", &filter_for(name)])
    }

    /// Kills and removes a container with its volumes, by its id or its unique name. One that is gone stays so.
    /// It makes no guard, so a clean-up action can call it.
    pub fn remove_container(&self, name: &str) -> Result<()> {
        if self.order("DELETE", &format!("/containers/{name}?force=1&v=1")) {
            return Ok(());
        }
        let mut arguments = vec!["rm", "--force", "--volumes", name];
        if self.is_podman() {
            arguments.insert(1, "--time=0");
        }
        let output = self.command(arguments).shielded()?;
        if output.succeeded || !self.has_container(name)? {
            return Ok(());
        }
        // A call that was killed may have asked for the same, and the engine goes on with that.
        for _ in (0..REMOVAL_LOOKS).filter(|_| output.stderr.contains("already in progress")) {
            std::thread::sleep(Duration::from_millis(100));
            if !self.has_container(name)? {
                return Ok(());
            }
        }
        output.checked(Code::Engine, self.program()).map(drop)
    }

    /// Removes the container whose id is in the file. The file goes with it, and stays if the engine has stopped.
    pub(super) fn remove_noted(&self, id_file: &Path) {
        if noted_id(id_file).is_some_and(|id| self.remove_container(&id).is_ok()) {
            let _ = std::fs::remove_file(id_file);
        }
    }

    fn lists(&self, arguments: &[&str]) -> Result<bool> {
        Ok(!self.command(arguments).shielded()?.checked(Code::Engine, self.program())?.stdout.is_empty())
    }
}

impl Container {
    /// Prepares a command in the container.
    pub fn exec(&self, arguments: &[impl AsRef<str>]) -> Process {
        self.engine.command(["exec", &self.id].into_iter().chain(arguments.iter().map(AsRef::as_ref)))
    }

    /// Fails if the engine has stopped or has lost the container, which explains a command that failed in it.
    pub fn require_present(&self) -> Result<()> {
        self.engine.read(&["container", "inspect", "--format={{.Id}}", &self.id]).map(drop)
    }
}

/// The id in a `--cidfile`, once the engine's client has written it.
pub fn noted_id(id_file: &Path) -> Option<String> {
    let text = std::fs::read_to_string(id_file).ok()?;
    text.split_whitespace().next().map(str::to_owned)
}

/// The option of `ps` that finds a container by its whole id, or else by its name.
fn filter_for(name: &str) -> String {
    let is_id = name.bytes().all(|byte| byte.is_ascii_hexdigit());
    format!("--filter={}={name}", if is_id { "id" } else { "name" })
}

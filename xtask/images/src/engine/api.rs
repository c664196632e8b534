//! The engine's own socket, for the few calls of a run where starting the client would be most of the time.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use sandcast_core::host::home;
use sandcast_core::host::home::cache_key;
use sandcast_core::oci::sha256_hex;
use serde_json::{Value, json};

use super::Engine;

impl Engine {
    /// Has later calls use the engine's socket where they can, which saves starting its client.
    pub fn prefer_socket(&self) {
        self.socket.get_or_init(|| {
            endpoint().filter(|_| self.program == "docker")?.strip_prefix("unix://").map(PathBuf::from)
        });
    }

    /// What tells one engine from another, short of asking it.
    pub fn identity(&self) -> String {
        json!([
            self.program,
            endpoint(),
            std::env::var("CONTAINER_HOST").ok(),
            std::env::var("CONTAINER_CONNECTION").ok()
        ])
        .to_string()
    }

    /// Whether a container can run a program from a folder of this machine's, and be passed a socket.
    pub fn shares_kernel(&self) -> bool {
        let system = rustix::system::uname();
        let [host, kernel] = [system.nodename(), system.release()].map(|name| name.to_string_lossy());
        let key = cache_key("engines", &(self.identity(), &host, &kernel, "runs programs"));
        let ask = || {
            let about = self.about().ok()?;
            let is_here = |name: &Value, release: &Value| *name == *host && *release == *kernel;
            let of_docker =
                is_here(&about["Name"], &about["KernelVersion"]) && about["DefaultRuntime"] == "runc";
            let of_podman = is_here(&about["host"]["hostname"], &about["host"]["kernel"])
                && about["host"]["serviceIsRemote"] == false;
            // A snap cannot see hidden folders, and with remapped users the container's root cannot enter ours.
            let is_confined =
                about["DockerRootDir"].as_str().is_some_and(|root| root.starts_with("/var/snap/"))
                    || about["SecurityOptions"].to_string().contains("userns");
            Some((of_docker || of_podman) && !is_confined && !self.has_selinux().ok()?)
                .inspect(|answer| self.home.remember(&key, answer))
        };
        cfg!(target_os = "linux") && self.home.recall(&key).or_else(ask) == Some(true)
    }

    /// Asks the engine's socket. Gives `None` for any answer but success. The client is then asked, and says what is
    /// wrong.
    pub(super) fn get(&self, path: &str) -> Option<Value> {
        serde_json::from_reader(self.request("GET", path).ok()?).ok()
    }

    /// Whether a call that has no answer succeeded.
    pub(super) fn order(&self, method: &str, path: &str) -> bool {
        self.request(method, path).is_ok()
    }

    /// Sends a request in HTTP 1.0, whose answers come in no chunks. Gives the connection from the answer's body on.
    fn request(&self, method: &str, path: &str) -> io::Result<BufReader<UnixStream>> {
        let mut socket = UnixStream::connect(
            self.socket.get().and_then(Option::as_ref).ok_or(io::ErrorKind::Unsupported)?,
        )?;
        socket.write_all(format!("{method} {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        let mut answer = BufReader::new(socket);
        let mut head = String::new();
        while answer.read_line(&mut head)? > 2 {}
        match head.split(' ').nth(1) {
            Some("200" | "204") => Ok(answer),
            _ => Err(io::Error::other(format!(
                "the engine answered {}",
                head.lines().next().unwrap_or("nothing")
            ))),
        }
    }
}

/// Where Docker's client would connect.
fn endpoint() -> Option<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let read =
        |path: &str| serde_json::from_slice::<Value>(&std::fs::read(home::of_docker(path)?).ok()?).ok();
    let current = || {
        variable("DOCKER_HOST")
            .is_none()
            .then(|| read("config.json")?["currentContext"].as_str().map(str::to_owned))?
    };
    match variable("DOCKER_CONTEXT").or_else(current).filter(|name| !name.is_empty() && name != "default") {
        Some(name) => read(&format!("contexts/meta/{}/meta.json", sha256_hex(name)))?["Endpoints"]["docker"]
            ["Host"]
            .as_str()
            .map(str::to_owned),
        None => variable("DOCKER_HOST").or(Some("unix:///var/run/docker.sock".into())),
    }
}

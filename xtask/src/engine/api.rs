//! The engine's own socket, for the few calls of a pooled run, where starting the client would be most of the time.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::Engine;
use crate::host::home::{self, cache_key};
use crate::oci::sha256_hex;

impl Engine {
    /// From now on, what can go over the socket does.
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

    /// Whether a container can take a mount of this machine's, and pass it a socket.
    pub fn shares_kernel(&self) -> bool {
        let system = rustix::system::uname();
        let [host, kernel] = [system.nodename(), system.release()].map(|name| name.to_string_lossy());
        let key = cache_key("engines", &(self.identity(), &host, &kernel));
        let ask = || {
            let about = self.about().ok()?;
            let is_here = |name: &Value, release: &Value| *name == *host && *release == *kernel;
            let of_docker =
                is_here(&about["Name"], &about["KernelVersion"]) && about["DefaultRuntime"] == "runc";
            let of_podman = is_here(&about["host"]["hostname"], &about["host"]["kernel"])
                && about["host"]["serviceIsRemote"] == false;
            Some((of_docker || of_podman) && !self.has_selinux().ok()?)
                .inspect(|answer| self.home.remember(&key, answer))
        };
        cfg!(target_os = "linux") && self.home.recall(&key).or_else(ask) == Some(true)
    }

    /// `None` for any answer but success. The client is then asked, and says what is wrong.
    pub(super) fn call(&self, method: &str, path: &str, body: &Value) -> Option<Value> {
        serde_json::from_reader(self.request(method, path, body).ok()?).ok()
    }

    /// Starts an `exec` that was made, on this program's input, and passes on its output until that ends.
    pub(super) fn stream_exec(&self, id: &str, sinks: &mut [impl Write; 2]) -> io::Result<()> {
        let mut output = self.request("POST", &format!("/exec/{id}/start"), &json!({}))?;
        let mut input = output.get_ref().try_clone()?;
        std::thread::spawn(move || (io::copy(&mut io::stdin(), &mut input), input.shutdown(Shutdown::Write)));
        let mut head = [0; 8];
        while !output.fill_buf()?.is_empty() {
            output.read_exact(&mut head)?;
            let [stream, _, _, _, length @ ..] = head;
            io::copy(
                &mut (&mut output).take(u32::from_be_bytes(length).into()),
                &mut sinks[usize::from(stream != 1)],
            )?;
        }
        Ok(())
    }

    /// In HTTP 1.0, whose answers come in no chunks. Gives the connection from the answer's body on.
    fn request(&self, method: &str, path: &str, body: &Value) -> io::Result<BufReader<UnixStream>> {
        let mut socket = UnixStream::connect(
            self.socket.get().and_then(Option::as_ref).ok_or(io::ErrorKind::Unsupported)?,
        )?;
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let head = format!(
            "{method} {path} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}",
            body.len()
        );
        socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
        let (mut answer, mut head) = (BufReader::new(socket), String::new());
        while answer.read_line(&mut head)? > 2 {}
        match head.split(' ').nth(1) {
            Some("200" | "201") => Ok(answer),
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

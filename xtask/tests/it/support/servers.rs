//! Servers on loopback: scripted ones, and the real registry.

use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use tiny_http::{Header, Request, Response};

use super::World;

pub type Reply = Response<std::io::Cursor<Vec<u8>>>;

pub struct Server {
    pub host: String,
    server: Arc<tiny_http::Server>,
}

impl Server {
    pub fn new(answer: impl Fn(&mut Request) -> Reply + Send + Sync + 'static) -> Self {
        let server = Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
        let (listening, answer) = (server.clone(), Arc::new(answer));
        std::thread::spawn(move || {
            for mut request in listening.incoming_requests() {
                let answer = answer.clone();
                std::thread::spawn(move || {
                    let reply = answer(&mut request);
                    let _ = request.respond(reply.with_chunked_threshold(usize::MAX));
                });
            }
        });
        Self { host: server.server_addr().to_string(), server }
    }

    /// Serves a folder; a folder's own URL gives its `index`.
    pub fn of_folder(folder: PathBuf) -> Self {
        Self::guarding(folder, None)
    }

    /// The same. With a `login`, as `USER:PASSWORD`, it serves only who has that, or the password as a bearer's token.
    pub fn guarding(folder: PathBuf, login: Option<&'static str>) -> Self {
        Self::new(move |request| {
            let is_known = |login: &str| {
                let ways = [
                    format!("Basic {}", BASE64_STANDARD.encode(login)),
                    format!("Bearer {}", login.split_once(':').unwrap().1),
                ];
                ways.iter().any(|way| way == header(request, "Authorization"))
            };
            if !login.is_none_or(is_known) {
                return reply(401, &[("WWW-Authenticate", "Basic realm=\"private\"")], "");
            }
            let path = folder.join(request.url().trim_start_matches('/').replace("%2f", "/"));
            match std::fs::read(if path.is_dir() { path.join("index") } else { path.clone() }) {
                Ok(bytes) if path.is_dir() && bytes.starts_with(b"<") => {
                    reply(200, &[("Content-Type", "text/html")], bytes)
                }
                Ok(bytes) => reply(200, &[], bytes),
                Err(_) => reply(404, &[], ""),
            }
        })
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.host)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> Reply {
    let response = Response::from_data(body).with_status_code(status);
    headers.iter().fold(response, |response, (name, value)| {
        response.with_header(Header::from_bytes(*name, *value).unwrap())
    })
}

pub fn header<'a>(request: &'a Request, name: &'static str) -> &'a str {
    request
        .headers()
        .iter()
        .find(|header| header.field.equiv(name))
        .map_or("", |header| header.value.as_str())
}

/// Below the range that the kernel hands out, and never the same twice, so that nothing takes it before its server.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 24) as u16 * 500;
    let mut ports = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| TcpStream::connect(("127.0.0.1", *port)).is_err()).unwrap()
}

/// A program that runs until this is dropped.
pub struct Daemon(duct::Handle);

impl Daemon {
    pub fn start(command: &duct::Expression) -> Self {
        Self(command.stdout_null().stderr_null().unchecked().start().unwrap())
    }

    pub fn listening(command: &duct::Expression, port: u16) -> Self {
        let daemon = Self::start(command);
        wait_until("the port opens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[track_caller]
pub fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let came = (0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(20));
        holds()
    });
    assert!(came, "waited a minute in vain until {what}");
}

pub struct Registry {
    pub host: String,
    _daemon: Daemon,
    storage: tempfile::TempDir,
}

impl Registry {
    pub fn start() -> Self {
        Self::configured("", |_| String::new())
    }

    /// Lets in only `operator` with the password `open sesame`.
    pub fn with_password() -> Self {
        Self::configured("", |folder| {
            let passwords = folder.join("htpasswd");
            duct::cmd!("htpasswd", "-cbB", "-C4", &passwords, "operator", "open sesame")
                .stderr_null()
                .run()
                .unwrap();
            format!("auth: {{ htpasswd: {{ realm: test, path: {} }} }}", passwords.display())
        })
    }

    /// Speaks TLS, with the `.crt` and `.key` of this name.
    pub fn with_certificate(name: &std::path::Path) -> Self {
        Self::configured(&format!("tls: {{ certificate: {0}.crt, key: {0}.key }}", name.display()), |_| {
            String::new()
        })
    }

    pub fn folder(&self) -> &std::path::Path {
        self.storage.path()
    }

    /// A pattern for the files in which the registry notes that `repository` holds a blob.
    pub fn blob_links(&self, repository: &str) -> String {
        let root = self.storage.path().display();
        format!("{root}/docker/registry/v2/repositories/{repository}/_layers/sha256/*/link")
    }

    fn configured(tls: &str, more: impl Fn(&std::path::Path) -> String) -> Self {
        let (storage, port) = (tempfile::tempdir().unwrap(), free_port());
        let (config, root) = (storage.path().join("config.yml"), storage.path().display());
        let settings = format!(
            "version: 0.1\nhttp: {{ addr: '127.0.0.1:{port}', {tls} }}\n\
             storage: {{ filesystem: {{ rootdirectory: {root} }}, delete: {{ enabled: true }} }}\n{}\n",
            more(storage.path())
        );
        std::fs::write(&config, settings).unwrap();
        Self {
            host: format!("127.0.0.1:{port}"),
            _daemon: Daemon::listening(&duct::cmd!("docker-registry", "serve", config), port),
            storage,
        }
    }
}

/// `tests/data/origin.py`, under an authority of its own, for the names `model.test` and `other.test`.
pub struct Origin {
    pub files: World,
    pub secure: u16,
    pub plain: u16,
    _daemon: Daemon,
}

impl Origin {
    pub const ADDRESSES: &str = "--add-host model.test:127.0.0.1 --add-host other.test:127.0.0.1";

    pub fn start() -> Self {
        Self::on("127.0.0.1")
    }

    /// The address must be loopback's, or all.
    pub fn on(address: &str) -> Self {
        let (files, secure, plain) = (World::new(), free_port(), free_port());
        files.sh(&certificates("DNS:model.test,DNS:other.test"));
        files.write("requests", "");
        let server = duct::cmd!(
            "python3",
            "-c",
            include_str!("../../data/origin.py"),
            secure.to_string(),
            plain.to_string()
        );
        Self {
            _daemon: Daemon::listening(&server.dir(files.path("")).env("ADDRESS", address), plain),
            files,
            secure,
            plain,
        }
    }

    /// A caller who trusts it, and has a key for it.
    pub fn caller(&self) -> World {
        let mut world = World::new();
        world.set("SSL_CERT_FILE", &self.files.path("ca.crt").to_string_lossy());
        world.set("MODEL_KEY", "the-real-key");
        world
    }

    /// Those since the last call.
    pub fn requests(&self) -> String {
        self.files.sh("cat requests; : > requests")
    }
}

/// A script that writes `ca.crt`, and under it `tls.crt` and `tls.key` for these names.
pub fn certificates(names: &str) -> String {
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    format!("{new} -keyout ca.key -out ca.crt -subj /CN=authority -addext keyUsage=keyCertSign
        {new} -keyout tls.key -out tls.crt -subj /CN=server -CA ca.crt -CAkey ca.key -addext subjectAltName={names} -addext basicConstraints=CA:FALSE")
}

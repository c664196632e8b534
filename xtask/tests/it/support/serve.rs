//! A running `sandcast serve`, and its clients.

use std::sync::LazyLock;

use serde_json::Value;

use super::images::{self, debian};
use super::servers::{free_port, wait_until};
use super::{Run, World, fetched, repository, text};

pub const KEY: &str = "e2b_0a0a0a0a0a0a0a0a";
pub const OTHER_KEY: &str = "e2b_0b0b0b0b0b0b0b0b";

pub struct Served<'a> {
    pub world: &'a World,
    pub port: u16,
    pub process: duct::Handle,
}

/// What harnesses expect of a sandbox: bash, Python and a user `user`.
pub fn with_user() -> &'static str {
    static IMAGE: LazyLock<&str> = LazyLock::new(|| {
        let user = "RUN useradd --create-home user && install -d -o user /workspace\nUSER user";
        let dockerfile =
            format!("FROM {}\n{}{user}", debian(), images::apt_step("curl python3 python-is-python3"));
        images::build("sandcast-test/harness:1", &dockerfile, &World::new().path("").to_string_lossy())
    });
    &IMAGE
}

impl<'a> Served<'a> {
    /// A server for the owners `a` and `b`.
    pub fn start(world: &'a World, flags: &str) -> Self {
        Self::on(world, free_port(), flags)
    }

    pub fn on(world: &'a World, port: u16, flags: &str) -> Self {
        world.write("../keys", format!("a {KEY}\nb {OTHER_KEY}\n"));
        let process =
            world.start_until(&format!("serve --listen 127.0.0.1:{port} --keys ../keys {flags}"), "Serving");
        Self { world, port, process }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// A program of one harness's environment. Every address that it could call is this server's.
    pub fn client(&self, harness: &str, program: &str, arguments: &str) -> duct::Expression {
        let program = fetched(&format!("harnesses/{harness}/bin/{program}"));
        let arguments =
            arguments.replace("DATA", &repository().join("xtask/tests/data/harnesses").to_string_lossy());
        let client = self
            .world
            .command(&program.to_string_lossy(), &arguments)
            .env("E2B_API_KEY", KEY)
            .env("PYTHONPYCACHEPREFIX", fetched("harnesses/compiled"));
        ["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"]
            .iter()
            .fold(client, |client, name| client.env(name, self.url()))
    }

    /// What a script prints that has the newest SDK's names.
    #[track_caller]
    pub fn python(&self, script: &str) -> String {
        let script =
            shlex::try_quote(&format!("import sys; sys.tracebacklimit = 0\nfrom e2b import *\n{script}"))
                .unwrap()
                .into_owned();
        Run::of(&self.client("e2b-2.68", "python", &format!("-c {script}")))
            .exits(0)
            .stdout
            .trim_end()
            .to_owned()
    }

    /// The status and the body that curl gets with these arguments.
    pub fn curl(&self, path: &str, arguments: &str) -> (u16, String) {
        let said = self.world.sh(&format!(
            "curl -s --noproxy '*' -m 50 -w '\\n%{{http_code}}' {arguments} '{}{path}' || true",
            self.url()
        ));
        let (body, status) = said.rsplit_once('\n').unwrap();
        (status.parse().unwrap(), body.to_owned())
    }

    /// A call to the control plane as the owner `a`.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let body = shlex::try_quote(&body.to_string()).unwrap().into_owned();
        let (status, answer) = self.curl(path, &format!("-X {method} -H 'X-API-KEY: {KEY}' -d {body}"));
        (status, serde_json::from_str(&answer).unwrap_or_default())
    }

    /// Gives the new sandbox's id.
    #[track_caller]
    pub fn create(&self, body: &Value) -> String {
        let (status, made) = self.call("POST", "/v2/sandboxes", body);
        assert_eq!(status, 201, "{made}");
        text(&made["sandboxID"]).to_owned()
    }

    /// What a line of shell prints in a sandbox, through the SDK.
    #[track_caller]
    pub fn sh(&self, id: &str, line: &str) -> String {
        self.python(&format!(
            "print(Sandbox.connect('{id}', 1).commands.run({}, shell=['/bin/sh', '-c']).stdout)",
            Value::from(line)
        ))
    }

    pub fn kill(&self) {
        let _ = (self.process.kill(), self.process.wait());
    }

    pub fn signal(&self, name: &str) {
        self.world.sh(&format!("kill -{name} {}", self.process.pids()[0]));
    }

    pub fn wait_for_end(&self) -> i32 {
        wait_until("the server ends", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap().status.code().unwrap_or(-1)
    }
}

impl Drop for Served<'_> {
    fn drop(&mut self) {
        self.kill();
    }
}

//! What the tests share: an isolated folder and home, servers on loopback, and small images.

pub mod cluster;
pub mod hosted;
pub mod images;
pub mod needs;
pub mod packages;
pub mod postgres;
pub mod proxy;
pub mod release;
pub mod serve;
pub mod servers;
pub mod transcript;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use sha2::Digest as _;

pub const SANDCAST: &str = env!("CARGO_BIN_EXE_sandcast");

/// The names of the only tests that there are, for [`own_tests`].
pub const ONLY: &str = "SANDCAST_TEST_ONLY";

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A path among what `.ci/tools` has fetched.
pub fn fetched(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os(needs::TOOLS).unwrap_or("/nonexistent".into())).join(path)
}

pub fn which(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

/// On the legacy builder, one test's clean-up can remove a cached step that another on the same base is using.
pub fn legacy_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// git with an author, and able to take a submodule from a folder.
pub const GIT: &str = "git -c user.name=sandcast -c user.email=test@localhost -c protocol.file.allow=always";

/// The arguments of `run` for a script in the image.
pub fn run_in(image: &str, flags: &str, script: &str) -> String {
    format!("run {image} {flags} -- sh -c {}", shlex::try_quote(script).unwrap())
}

/// This program again, to run the tests of these names with other variables, or in another place.
pub fn own_tests(wrapper: &[PathBuf], names: &[&str]) -> duct::Expression {
    let mut words = wrapper.to_vec();
    words.push(std::env::current_exe().unwrap());
    duct::cmd(&words[0], &words[1..]).env(ONLY, names.join(" ")).unchecked()
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(sha2::Sha256::digest(bytes))
}

pub struct World {
    folder: tempfile::TempDir,
    env: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("work")).unwrap();
        let mut world = Self { folder, env: Vec::new() };
        for (name, value) in
            [("SANDCAST_HOME", "home"), ("DOCKER_CONFIG", "docker"), ("GITHUB_STEP_SUMMARY", "summary.md")]
        {
            world.set(name, &world.outside(value).to_string_lossy());
        }
        if let Ok(server) = std::env::var(postgres::FOR_EVERY_WORLD) {
            world.set("SANDCAST_STORE", &postgres::new_database(&server));
        }
        if let Some(plugin) = which("docker-buildx") {
            fs_err::create_dir_all(world.outside("docker/cli-plugins")).unwrap();
            std::os::unix::fs::symlink(plugin, world.outside("docker/cli-plugins/docker-buildx")).unwrap();
        }
        world
    }

    /// A project whose one class, `demo`, is rendered.
    pub fn with_class(manifest: &Value) -> Self {
        let world = Self::new();
        world.render("demo", manifest);
        world
    }

    pub fn render(&self, class: &str, manifest: &Value) {
        self.write(&format!("manifests/{class}.json"), serde_json::to_string_pretty(manifest).unwrap());
        self.run(&format!("render {class}")).exits(0);
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.env.push((name.to_owned(), value.to_owned()));
    }

    /// Puts a folder of scripts first on the path.
    pub fn add_to_path(&mut self, folder: &str) {
        self.sh(&format!("chmod +x {folder}/*"));
        self.set("PATH", &format!("{}:{}", self.path(folder).display(), std::env::var("PATH").unwrap()));
    }

    /// Has a script stand between sandcast and the engine's client. It runs first, and may change `"$@"`.
    pub fn before_engine(&mut self, script: &str) {
        self.write("../bin/engine", format!("#!/bin/sh\n{script}\nexec docker \"$@\"\n"));
        self.add_to_path("../bin");
        self.set("SANDCAST_ENGINE", "engine");
    }

    /// Builds otherwise go through buildx, where there is one.
    pub fn use_legacy_builder(&mut self) {
        self.set("DOCKER_BUILDKIT", "0");
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join("work").join(path)
    }

    /// A place beside the working folder.
    pub fn outside(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs_err::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs_err::write(self.path(path), content).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs_err::read_to_string(self.path(path)).unwrap()
    }

    pub fn edit(&self, path: &str, from: &str, to: &str) {
        assert!(self.read(path).contains(from), "{path} lacks {from}");
        self.write(path, self.read(path).replace(from, to));
    }

    /// sandcast, with arguments as a shell would split them.
    pub fn run(&self, arguments: &str) -> Run {
        Run::of(&self.command(SANDCAST, arguments))
    }

    /// sandcast on a terminal, at which `typed` is typed. Both of its streams come back as one.
    pub fn on_terminal(&self, arguments: &str, typed: &str) -> Run {
        let command = shlex::try_quote(&format!("{SANDCAST} {arguments}")).unwrap().into_owned();
        Run::of(
            &self
                .command("script", &format!("--quiet --return --command {command} /dev/null"))
                .stdin_bytes(typed),
        )
    }

    /// A shell script that must succeed, and what it printed.
    pub fn sh(&self, script: &str) -> String {
        Run::of(&self.command("sh", &format!("-ec {}", shlex::try_quote(script).unwrap())))
            .exits(0)
            .stdout
            .trim_end()
            .to_owned()
    }

    pub fn command(&self, program: &str, arguments: &str) -> duct::Expression {
        self.surround(duct::cmd(program, shlex::split(arguments).unwrap()))
    }

    /// The command in this world's folder, with its variables.
    pub fn surround(&self, command: duct::Expression) -> duct::Expression {
        // duct lets the innermost setting win, so the latest goes on first.
        self.env
            .iter()
            .rev()
            .fold(command.dir(self.path("")), |command, (name, value)| command.env(name, value))
            .env_remove("GITHUB_ACTIONS")
            .unchecked()
    }

    /// The ids of the containers that this world's sandcast has made and not removed, one on each line.
    pub fn containers(&self) -> String {
        let store = sha256(self.outside("home/state/").as_os_str().as_encoded_bytes());
        self.sh(&format!("docker ps --all --quiet --filter label=sandcast.store={store:.12}"))
    }

    /// What the tags of this folder's classes start with.
    pub fn fingerprint(&self) -> String {
        format!("{:.8}", sha256(self.path("").canonicalize().unwrap().as_os_str().as_encoded_bytes()))
    }

    /// Starts sandcast with its output going to a file, and waits until that has `words`.
    pub fn start_until(&self, arguments: &str, words: &str) -> duct::Handle {
        let said = self.outside(&format!("said-{:.12}", sha256(arguments)));
        let command = self.command(SANDCAST, arguments).stdin_null().stderr_to_stdout().stdout_path(&said);
        let running = command.start().unwrap();
        let has_spoken = || fs_err::read_to_string(&said).unwrap().contains(words);
        servers::wait_until(words, || has_spoken() || running.try_wait().unwrap().is_some());
        assert!(has_spoken(), "{}", fs_err::read_to_string(&said).unwrap());
        running
    }

    /// Runs sandcast until it has said `words`, and then kills it.
    pub fn kill_after(&self, arguments: &str, words: &str) {
        let running = self.start_until(arguments, words);
        running.kill().unwrap();
        running.wait().unwrap();
    }

    /// The run's events so far.
    pub fn events(&self, run: &str) -> Vec<Value> {
        let printed = self.run(&format!("events {run}")).exits(0).stdout;
        printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// What a script prints in a named sandbox.
    #[track_caller]
    pub fn exec(&self, sandbox: &str, script: &str) -> String {
        let ran = self.run(&format!("exec {sandbox} -- sh -ec {}", shlex::try_quote(script).unwrap()));
        ran.exits(0).stdout.trim_end().to_owned()
    }

    /// What `sandbox list` says of one sandbox.
    #[track_caller]
    pub fn listed(&self, sandbox: &str) -> Value {
        find(&self.run("sandbox list --json").exits(0).json()["sandboxes"], "name", sandbox).clone()
    }

    /// What a script prints in a container of the image, as the image's user.
    pub fn inside(&self, image: &str, script: &str) -> String {
        self.sh(&format!(
            "docker run --rm --network none --entrypoint sh {image} -ec {}",
            shlex::try_quote(script).unwrap()
        ))
    }
}

impl Drop for World {
    /// Removes the containers of its named sandboxes, and the tags that sandcast gave this folder's classes.
    fn drop(&mut self) {
        let has_store = self.outside("home/state/locks").exists()
            || self.env.iter().any(|(name, _)| name == "SANDCAST_STORE");
        if has_store && !self.containers().is_empty() {
            Run::of(&self.command("docker", &format!("rm --force {}", self.containers())));
        }
        if self.outside("home/cache/normalized").exists() {
            let tag = self.fingerprint();
            let script = format!(
                "docker images --format '{{{{.Repository}}}}:{{{{.Tag}}}}' 'sandcast.local/*:{tag}*' | xargs -r docker rmi"
            );
            Run::of(&duct::cmd!("sh", "-c", script).unchecked());
        }
    }
}

impl Run {
    pub fn of(command: &duct::Expression) -> Self {
        let output = command.stdin_null().stdout_capture().stderr_capture().run().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Checks standard output.
    #[track_caller]
    pub fn prints(self, words: &str) -> Self {
        assert!(
            self.stdout.contains(words),
            "no {words:?} on stdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Checks standard error, which has the progress and the diagnostics.
    #[track_caller]
    pub fn tells(self, words: &str) -> Self {
        assert!(
            self.stderr.contains(words),
            "no {words:?} on stderr:\n{}\nstdout:\n{}",
            self.stderr,
            self.stdout
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}\n{}", self.stdout, self.stderr))
    }

    /// Each finding as `line:code`.
    pub fn findings(&self) -> Vec<String> {
        items(&self.json()["findings"])
            .iter()
            .map(|finding| format!("{}:{}", finding["line"], text(&finding["code"])))
            .collect()
    }
}

#[track_caller]
pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}"))
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}"))
}

/// The item of a list whose `key` is `value`.
#[track_caller]
pub fn find<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    items(list).iter().find(|item| item[key] == value).unwrap_or_else(|| panic!("no {key} {value} in {list}"))
}

//! One recorded run, as `run`, `replay` and `prepare` all make it.

pub mod clean_room;
pub mod kept;
pub mod record;
pub mod retention;
pub mod snapshot;
pub mod store;
mod subject;
pub mod tables;

use std::io::IsTerminal;
use std::path::PathBuf;

use record::{Conditions, Ending, Record, Workspace};
use store::Store;
pub use subject::Subject;

use crate::cli::outcome::Outcome;
use crate::engine::{Container, Ended, Engine, EngineImage, Lease};
use crate::host::{self, git, terminal};
use crate::manifest::recipe::{CLASS_LABEL, Recipe};
use crate::project::context::Context;
use crate::support::diagnostic::{Code, Diagnostic, Result};

/// The exit code of `run` and `replay` when the failure is theirs and not the command's.
const OWN_FAILURE: u8 = 125;

pub struct Launch<'a> {
    pub record: Record,
    pub image: &'a EngineImage,
    /// The folder to copy to `/workspace`, or with `is_mounted` to share.
    pub workspace: Option<PathBuf>,
    pub is_mounted: bool,
    /// Whether the command's output may go to standard output.
    pub owns_stdout: bool,
}

pub fn new_id() -> String {
    host::unique_id()[..12].to_owned()
}

/// A record of this image that starts now.
pub fn new_record(
    name: &str,
    image: &EngineImage,
    command: &[String],
    conditions: &Conditions,
    started_at: String,
) -> Result<Record> {
    let recipe = Recipe::of(&image.config)?;
    Ok(Record {
        id: new_id(),
        image: name.to_owned(),
        digest: Some(image.digest(name.trim_start_matches("docker://"))),
        image_id: Some(image.id.clone()),
        pullable: image.repo_digests.iter().map(ToString::to_string).collect(),
        platform: Some(image.config.platform.to_string()),
        class: image.config.config.labels.get(CLASS_LABEL).cloned(),
        manifest_digest: recipe.as_ref().map(|recipe| recipe.manifest.digest()),
        lock_digest: recipe.as_ref().and_then(|recipe| recipe.lock.clone()),
        agent: recipe.map(|recipe| recipe.manifest.agent).unwrap_or_default(),
        command: command.to_vec(),
        conditions: conditions.clone(),
        started_at,
        outcome: Ending::Running,
        ..Record::default()
    })
}

pub fn workspace_folder(context: &Context, given: Option<&PathBuf>) -> Result<Option<PathBuf>> {
    let find = |given: &PathBuf| {
        let folder = context.folder.join(given).canonicalize().ok().filter(|folder| folder.is_dir());
        folder.ok_or_else(|| {
            Diagnostic::new(Code::Usage, format!("{} is not a folder", given.display()))
                .hint("check the path")
                .invalid()
        })
    };
    given.map(find).transpose()
}

/// The values of the caller's variables with these names.
pub fn secret_values(names: &[String]) -> Result<Vec<String>> {
    let value = |name: &String| {
        let shown = name.split('=').next().unwrap_or(name);
        let problem = Diagnostic::new(Code::Usage, format!("the secret `{shown}` is not in the environment"))
            .hint("export it, and pass only its name");
        std::env::var(shown).ok().filter(|value| !value.is_empty() && shown == name).ok_or(problem.invalid())
    };
    names.iter().map(value).collect()
}

impl Launch<'_> {
    /// Writes the record, runs the command to its end, and completes the record.
    pub fn run(mut self, store: &Store) -> Result<Record> {
        if self.copied().is_some() {
            return self.run_then(store, |_, _| Ok(()));
        }
        let lease = self.begin(store)?;
        let arguments = self.arguments();
        let ended = Engine::new().run_once(&as_words(&arguments), &lease.id_file(), self.owns_stdout);
        self.complete(store, ended.as_ref().ok())?;
        lease.end();
        ended.map(|_| self.record)
    }

    /// The same, after which `then` gets the stopped container and the command's exit code.
    pub fn run_then(
        mut self,
        store: &Store,
        then: impl FnOnce(Container, i32) -> Result<()>,
    ) -> Result<Record> {
        let lease = self.begin(store)?;
        let ran = self
            .create(lease.id_file())
            .and_then(|container| Ok((container.run(self.owns_stdout)?, container)));
        let completed = self.complete(store, ran.as_ref().ok().map(|(ended, _)| ended));
        // Also when the store has failed: `then` is what keeps the work.
        let result = ran.and_then(|(ended, container)| then(container, ended.exit_code));
        completed.iter().for_each(|()| lease.end());
        result.and(completed).map(|()| self.record)
    }

    fn begin(&mut self, store: &Store) -> Result<Lease> {
        let secrets = secret_values(&self.record.secrets)?;
        if secrets.iter().any(|secret| self.record.command.iter().any(|word| word.contains(secret))) {
            let problem = Diagnostic::new(
                Code::SecretFound,
                "the command holds the value of a secret, and would be recorded",
            );
            return Err(problem.hint("let the container's shell expand it: sh -c '… \"$NAME\"'").invalid());
        }
        self.record.workspace = self.workspace.as_ref().map(|folder| Workspace {
            path: folder.to_string_lossy().into_owned(),
            commit: git::commit(folder, "HEAD"),
            dirty: git::changes(folder).map(|changes| !changes.is_empty()),
        });
        kept::keep(&Engine::new(), self.image)?;
        store.begin(&self.record)
    }

    fn complete(&mut self, store: &Store, ended: Option<&Ended>) -> Result<()> {
        let record = &mut self.record;
        let waited =
            ended.and_then(|ended| ended.started_at).zip(record.started_at.parse::<jiff::Timestamp>().ok());
        record.cold_start_ms =
            waited.and_then(|(up, asked)| up.duration_since(asked).as_millis().try_into().ok());
        record.exit_code = ended.map(|ended| ended.exit_code);
        record.outcome = if ended.is_some() { Ending::Exited } else { Ending::Failed };
        record.ended_at = Some(host::now());
        store.complete(record)
    }

    fn copied(&self) -> Option<&PathBuf> {
        self.workspace.as_ref().filter(|_| !self.is_mounted)
    }

    fn create(&self, id_file: PathBuf) -> Result<Container> {
        let container = Engine::new().create_noting_id(&as_words(&self.arguments()), id_file)?;
        if let Some(folder) = self.copied() {
            let inside = |entry: walkdir::DirEntry| {
                entry.path().strip_prefix(folder).map(PathBuf::from).unwrap_or_default()
            };
            let paths =
                walkdir::WalkDir::new(folder).min_depth(1).into_iter().map(|entry| Ok(inside(entry?)));
            let user = self.record.conditions.user.as_ref().unwrap_or(&self.image.config.config.user);
            container.bring(folder, &paths.collect::<std::io::Result<Vec<_>>>()?, user)?;
        }
        Ok(container)
    }

    /// Those of `docker run` and `docker create`.
    fn arguments(&self) -> Vec<String> {
        let record = &self.record;
        // The init process passes signals on, which a command that is process 1 would ignore.
        let mut arguments = ["--init", "--interactive", "--entrypoint="].map(String::from).to_vec();
        arguments.extend(record.conditions.flags());
        if self.owns_stdout && std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
            arguments.push("--tty".into());
        }
        arguments.extend(record.secrets.iter().map(|name| format!("--env={name}")));
        if let Some(folder) = &self.workspace {
            arguments.push("--workdir=/workspace".into());
            // A field of CSV, in which a path may hold a colon or a comma.
            let source = folder.to_string_lossy().replace('"', "\"\"");
            arguments.extend(
                self.is_mounted.then(|| format!("--mount=type=bind,\"source={source}\",target=/workspace")),
            );
        }
        arguments.push(record.snapshot.as_ref().unwrap_or(&self.image.id).to_string());
        [arguments, record.command.clone()].concat()
    }
}

/// For `run` and `replay`, which exit as the command did.
pub fn outcome(ran: Result<Record>) -> Outcome {
    match ran {
        Ok(record) => {
            terminal::progress("Recorded", &record.id);
            Outcome::new(&record, String::new()).exiting(record.exit_code.unwrap_or_default() as u8)
        }
        Err(failure) => Outcome::from(failure).exiting(OWN_FAILURE),
    }
}

fn as_words(arguments: &[String]) -> Vec<&str> {
    arguments.iter().map(String::as_str).collect()
}

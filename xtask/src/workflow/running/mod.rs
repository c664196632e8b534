//! One recorded run, as `run`, `replay` and `prepare` all make it.

pub mod frozen;
pub mod kept;
mod subject;

use std::io::IsTerminal;
use std::path::PathBuf;

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::engine::{Container, Engine, EngineImage};
use crate::host::{self, git};
use crate::recipe::{CLASS_LABEL, Recipe};
use crate::record::{Conditions, Ending, Record, Workspace};
use crate::store::Store;
use crate::workflow::Context;

pub use subject::Subject;

/// The exit code of `run` and `replay` when the failure is theirs and not the command's.
pub const OWN_FAILURE: u8 = 125;
pub struct Launch<'a> {
    pub record: Record,
    pub image: &'a EngineImage,
    /// The folder to copy to `/workspace`, or with `is_mounted` to share.
    pub workspace: Option<PathBuf>,
    pub is_mounted: bool,
    /// Whether the command's output may go to standard output.
    pub owns_stdout: bool,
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
        id: host::unique_id()[..12].to_owned(),
        image: name.to_owned(),
        digest: Some(image.digest(name.trim_start_matches("docker://"))),
        image_id: Some(image.id.clone()),
        pullable: image.repo_digests.iter().map(ToString::to_string).collect(),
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
    /// `then` gets the stopped container and the command's exit code.
    pub fn run<T>(
        mut self,
        store: &Store,
        then: impl FnOnce(Container, u8) -> Result<T>,
    ) -> Result<(Record, T)> {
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
        let live = store.begin(&self.record)?;
        let ended = self.start(live.id_file());
        let record = &mut self.record;
        (record.outcome, record.ended_at) =
            (if ended.is_ok() { Ending::Exited } else { Ending::Failed }, Some(host::now()));
        store.complete(record)?;
        let result = ended.and_then(|container| then(container, record.exit_code.unwrap_or_default() as u8));
        live.end();
        result.map(|value| (self.record, value))
    }

    fn start(&mut self, id_file: PathBuf) -> Result<Container> {
        let (engine, record) = (Engine::new(), &mut self.record);
        kept::keep(&engine, self.image)?;
        // The init process passes signals on, which a command that is process 1 would ignore.
        let mut arguments = [
            vec!["--init".to_owned(), "--interactive".into(), "--entrypoint=".into()],
            record.conditions.flags(),
        ]
        .concat();
        arguments.extend(
            (std::io::stdin().is_terminal() && std::io::stdout().is_terminal() && self.owns_stdout)
                .then(|| "--tty".to_owned()),
        );
        arguments.extend(record.secrets.iter().map(|name| format!("--env={name}")));
        arguments.extend(self.workspace.iter().map(|_| "--workdir=/workspace".to_owned()));
        arguments.extend(
            self.workspace
                .iter()
                .filter(|_| self.is_mounted)
                .map(|folder| format!("--volume={}:/workspace", folder.display())),
        );
        arguments.push(record.snapshot.as_ref().unwrap_or(&self.image.id).to_string());
        let container = engine.create_noting_id(
            &arguments.iter().chain(&record.command).map(String::as_str).collect::<Vec<_>>(),
            id_file,
        )?;

        if let Some(folder) = self.workspace.as_ref().filter(|_| !self.is_mounted) {
            let entries = walkdir::WalkDir::new(folder).min_depth(1).into_iter().map(|entry| {
                Ok(entry
                    .map_err(std::io::Error::from)?
                    .path()
                    .strip_prefix(folder)
                    .map(PathBuf::from)
                    .unwrap_or_default())
            });
            container.bring(
                folder,
                &entries.collect::<Result<Vec<_>>>()?,
                record.conditions.user.as_ref().unwrap_or(&self.image.config.config.user),
            )?;
        }
        let signalled = (engine.clone(), container.id.clone());
        let attached = container
            .attached()
            .with(|start| if self.owns_stdout { start.clone() } else { start.stdout_to_stderr() });
        attached.hand_over(move |signal| {
            signalled.0.command(["kill", &format!("--signal={signal}"), &signalled.1]).run_quietly()
        })?;

        let mut state = container.state()?;
        if state.running {
            engine.read(&["wait", &container.id])?;
            state = container.state()?;
        }
        if !state.error.is_empty() {
            return Err(Diagnostic::new(
                Code::Engine,
                format!("the container did not start: {}", state.error),
            )
            .hint("check the runtime, network and user")
            .outside());
        }
        let millisecond = |time: &str| time.parse::<jiff::Timestamp>().ok().map(|time| time.as_millisecond());
        record.cold_start_ms = millisecond(&state.started_at)
            .zip(millisecond(&record.started_at))
            .and_then(|(up, asked)| (up - asked).try_into().ok());
        record.exit_code = Some(state.exit_code);
        Ok(container)
    }
}

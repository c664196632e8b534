//! A container and its one command as one value, and the one way to run it.

use std::io::{self, IsTerminal};
use std::path::Path;

use super::secrets::{self, Secret};
use super::unsaved::Unsaved;
use super::{Record, Store, conditions::Conditions, kept, launch, record::Checkout, workspace::Workspace};
use crate::engine::{Container, Ended, Engine, EngineImage, Lease, Streams, Upload};
use crate::image::Context;
use crate::manifest::kinds::env::is_variable_name;
use crate::support::{Result, problem};

pub struct RunSpec {
    /// An image, or a snapshot on top of one.
    pub start: EngineImage,
    pub command: Vec<String>,
    pub conditions: Conditions,
    pub secrets: Vec<Secret>,
    pub workspace: Option<Workspace>,
    pub streams: Streams,
}

impl RunSpec {
    /// Writes the record, runs the command to its end, and completes the record.
    pub fn record(&self, context: &Context, store: &Store, record: Record) -> Result<Record> {
        if self.copied().is_some() || !self.secrets.is_empty() {
            return self.record_then(context, store, record, None, |_, _| Ok(()));
        }
        let arguments = self.arguments(&context.engine, false)?;
        let (record, lease) = self.begin(context, store, record)?;
        let ended = context.engine.run_once(&arguments, &lease.id_file(), self.streams);
        let record = store.end(record, ended.as_ref().ok())?;
        lease.end();
        ended.map(|_| record)
    }

    /// The same, after which `unsaved` is saved, and `then` gets the stopped container and the command's exit code.
    pub fn record_then(
        &self,
        context: &Context,
        store: &Store,
        record: Record,
        unsaved: Option<&Unsaved>,
        then: impl FnOnce(&Container, i32) -> Result<()>,
    ) -> Result<Record> {
        let (record, lease) = self.begin(context, store, record)?;
        let create = |arguments: &[String]| context.engine.create_noting_id(arguments, lease.id_file());
        let ran = self.fill(context, create).and_then(|container| {
            unsaved.map_or(Ok(()), |unsaved| unsaved.mark(&lease))?;
            Ok((container.run(self.streams)?, container))
        });
        let record = store.end(record, ran.as_ref().ok().map(|(ended, _)| ended));
        // Also when the store has failed, since this is what keeps the work.
        let result = ran.and_then(|(ended, container)| {
            unsaved.map_or(Ok(()), |unsaved| {
                unsaved.save(context, store, &lease, &container, Ok(&self.secrets))
            })?;
            then(&container, ended.exit_code)
        });
        if record.is_ok() {
            lease.end();
        }
        result.and(record)
    }

    /// With no record. Leaves the container stopped.
    pub fn run(&self, context: &Context) -> Result<(Ended, Container)> {
        let container = self.fill(context, |arguments| context.engine.create(arguments))?;
        Ok((container.run(self.streams)?, container))
    }

    /// A container with all in it that the command needs, not yet started.
    fn fill(&self, context: &Context, create: impl Fn(&[String]) -> Result<Container>) -> Result<Container> {
        let has_secrets = !self.secrets.is_empty();
        let suits_shell = has_secrets && self.secrets.iter().all(|secret| is_variable_name(&secret.name));
        let mut container = create(&self.arguments(&context.engine, suits_shell)?)?;
        if has_secrets && !(suits_shell && container.file(launch::SHELL)?.is_some()) {
            let note = problem!(SecretFound, "`docker inspect` shows the secrets while this runs");
            context
                .note(note.hint("hiding them takes /bin/sh in the image, and names that a shell can export"));
            drop(container);
            container = create(&self.arguments(&context.engine, false)?)?;
        }
        let texts = if has_secrets { launch::files(&self.secrets) } else { Vec::new() };
        if has_secrets || self.copied().is_some() {
            let user = self.conditions.user.as_ref().unwrap_or(&self.start.config.config.user);
            container.upload(&Upload { workspace: self.copied(), texts }, user)?;
        }
        Ok(container)
    }

    fn copied(&self) -> Option<(&Path, &[String])> {
        self.workspace
            .as_ref()
            .and_then(|workspace| Some((workspace.folder.as_path(), workspace.copied.as_deref()?)))
    }

    fn begin(&self, context: &Context, store: &Store, record: Record) -> Result<(Record, Lease)> {
        let record = Record {
            command: self.command.clone(),
            conditions: self.conditions.clone(),
            secrets: self.secrets.iter().map(|secret| secret.name.clone()).collect(),
            workspace: self.workspace.as_ref().map(|workspace| Checkout::of(context, &workspace.folder)),
            snapshot: (record.image_id.as_ref() != Some(&self.start.id)).then(|| self.start.id.clone()),
            ..record
        };
        secrets::refuse_in(&record, &self.secrets)?;
        kept::keep(&context.engine, &self.start)?;
        store.begin(&record).map(|lease| (record, lease))
    }

    /// Those of `docker run` and `docker create`.
    fn arguments(&self, engine: &Engine, through_shell: bool) -> Result<Vec<String>> {
        // The init process passes signals on, which a command that is process 1 would ignore.
        let mut arguments = ["--init", "--entrypoint="].map(String::from).to_vec();
        arguments.extend(self.conditions.flags());
        arguments.extend((self.streams != Streams::Logged).then(|| "--interactive".into()));
        if self.streams == Streams::Shared && io::stdin().is_terminal() && io::stdout().is_terminal() {
            arguments.push("--tty".into());
        }
        arguments.extend((!self.secrets.is_empty()).then(launch::volume_flag));
        arguments.extend(
            self.secrets.iter().filter(|_| !through_shell).map(|secret| format!("--env={}", secret.name)),
        );
        if let Some(workspace) = &self.workspace {
            arguments.extend(workspace.flags(engine)?);
        }
        let command = if through_shell { launch::through_shell(&self.command) } else { self.command.clone() };
        Ok([arguments, vec![self.start.id.to_string()], command].concat())
    }
}

/// The command has this program's output, unless that is kept for JSON.
pub fn own_streams(context: &Context) -> Streams {
    if context.is_json { Streams::Diverted } else { Streams::Shared }
}

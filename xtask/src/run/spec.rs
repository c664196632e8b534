//! A container and its one command as one value, and the one way to run it.

use std::io::{self, IsTerminal};

use super::secrets::{self, Secret};
use super::{Record, Store, conditions::Conditions, kept, record::Checkout, workspace::Workspace};
use crate::engine::{Container, Ended, Engine, EngineImage, Lease, Streams, Upload};
use crate::image::Context;
use crate::support::Result;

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
        if self.workspace.as_ref().is_some_and(|workspace| workspace.copied.is_some()) {
            return self.record_then(context, store, record, |_, _| Ok(()));
        }
        let (record, lease) = self.begin(context, store, record)?;
        let ended = context.engine.run_once(&self.arguments(), &lease.id_file(), self.streams);
        let record = store.end(record, ended.as_ref().ok())?;
        lease.end();
        ended.map(|_| record)
    }

    /// The same, after which `then` gets the stopped container and the command's exit code.
    pub fn record_then(
        &self,
        context: &Context,
        store: &Store,
        record: Record,
        then: impl FnOnce(Container, i32) -> Result<()>,
    ) -> Result<Record> {
        let (record, lease) = self.begin(context, store, record)?;
        let ran = context
            .engine
            .create_noting_id(&self.arguments(), lease.id_file())
            .and_then(|container| self.run_in(container));
        let record = store.end(record, ran.as_ref().ok().map(|(ended, _)| ended));
        // Also when the store has failed: `then` is what keeps the work.
        let result = ran.and_then(|(ended, container)| then(container, ended.exit_code));
        if record.is_ok() {
            lease.end();
        }
        result.and(record)
    }

    /// With no record. Leaves the container stopped.
    pub fn run(&self, engine: &Engine) -> Result<(Ended, Container)> {
        self.run_in(engine.create(&self.arguments())?)
    }

    fn run_in(&self, container: Container) -> Result<(Ended, Container)> {
        if let Some(Workspace { folder, copied: Some(paths) }) = &self.workspace {
            let user = self.conditions.user.as_ref().unwrap_or(&self.start.config.config.user);
            container.upload(&Upload { folder, paths, texts: Vec::new() }, user)?;
        }
        Ok((container.run(self.streams)?, container))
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
    fn arguments(&self) -> Vec<String> {
        // The init process passes signals on, which a command that is process 1 would ignore.
        let mut arguments = ["--init", "--entrypoint="].map(String::from).to_vec();
        arguments.extend(self.conditions.flags());
        arguments.extend((self.streams != Streams::Logged).then(|| "--interactive".into()));
        if self.streams == Streams::Shared && io::stdin().is_terminal() && io::stdout().is_terminal() {
            arguments.push("--tty".into());
        }
        arguments.extend(self.secrets.iter().map(|secret| format!("--env={}", secret.name)));
        arguments.extend(self.workspace.iter().flat_map(Workspace::flags));
        [arguments, vec![self.start.id.to_string()], self.command.clone()].concat()
    }
}

/// The command has this program's output, unless that is kept for JSON.
pub fn own_streams(context: &Context) -> Streams {
    if context.is_json { Streams::Diverted } else { Streams::Shared }
}

//! A container and its one command as one value, and the one way to run it.

use super::conditions::Conditions;
use super::network::{self, Gate};
use super::pool::Pool;
use super::secrets::{self, Secret};
use super::unsaved::{Keep, Unsaved};
use super::workspace::Workspace;
use super::{Record, Store, kept, launch, log, record::Checkout};
use crate::engine::{Container, Ended, Engine, EngineImage, Lease, Log, Streams, Upload, Watch};
use crate::image::Context;
use crate::manifest::kinds::env::is_variable_name;
use crate::support::{Result, problem};

pub const RUN_LABEL: &str = "sandcast.run";

pub struct RunSpec {
    /// An image, or a snapshot on top of one.
    pub start: EngineImage,
    pub command: Vec<String>,
    pub conditions: Conditions,
    pub secrets: Vec<Secret>,
    pub workspace: Option<Workspace>,
    pub streams: Streams,
}

/// Gets the stopped container and the command's exit code.
pub type Then<'a> = &'a dyn Fn(&Container, i32) -> Result<()>;

impl RunSpec {
    /// Writes the record, runs the command to its end, completes the record, and keeps what is to be kept.
    /// A record with no id gets one here.
    pub fn record(
        &self,
        context: &Context,
        store: &Store,
        record: Record,
        keep: Keep,
        then: Option<Then>,
    ) -> Result<Record> {
        let pool = Pool::serving(context, self)?;
        let (id, lease, pooled) = Pool::take(pool.as_ref(), context, &record.id)?;
        let result = self.record_under(context, store, Record { id, ..record }, (&lease, pooled), keep, then);
        lease.end();
        drop(lease);
        pool.iter().for_each(Pool::tend_later);
        result
    }

    /// With no record. Leaves the container stopped.
    pub fn run(&self, context: &Context) -> Result<(Ended, Container)> {
        let gate = Gate::of(context, self, false)?;
        let container =
            self.create(context, gate.as_ref(), None, |arguments| context.engine.create(arguments))?;
        let _serving =
            gate.as_ref().map(|gate| gate.serve(&context.engine, container.id_file.clone())).transpose()?;
        let ended = container.run(self.watch(None))?;
        context.note_all(gate.and_then(|gate| network::refusals(&gate.connections())));
        Ok((ended, container))
    }

    fn record_under(
        &self,
        context: &Context,
        store: &Store,
        record: Record,
        (lease, pooled): (&Lease, Option<Container>),
        keep: Keep,
        then: Option<Then>,
    ) -> Result<Record> {
        let (engine, is_pooled) = (&context.engine, pooled.is_some());
        let (record, gate) = (self.describe(context, record)?, Gate::of(context, self, !is_pooled)?);
        kept::keep(engine, &self.start)?;
        store.begin(&record)?;
        let ran = (|| {
            let unsaved = Unsaved::plan(context, self, &record, keep, gate.as_ref().and_then(Gate::folder))?;
            let log = log::open(&context.home, &record.id, self)?;
            let (watch, gate) = (self.watch(Some(&log)), gate.as_ref());
            let _serving = gate.map(|gate| gate.serve(engine, lease.id_file())).transpose()?;
            let container = match pooled {
                Some(container) => self.fill(&container).map(|()| container)?,
                None if unsaved.is_none() && then.is_none() && !self.has_upload() => {
                    let arguments = self.arguments(engine, gate, Some(&record.id), false)?;
                    return Ok((engine.run_once(&arguments, &lease.id_file(), watch)?, None));
                }
                None => self.create(context, gate, Some(&record.id), |arguments| {
                    engine.create_noting_id(arguments, lease.id_file())
                })?,
            };
            unsaved.iter().try_for_each(|unsaved| unsaved.mark(lease))?;
            let ended = match is_pooled {
                true => {
                    let command = launch::first(&self.command, gate, self.shown_secrets().count() > 0);
                    container.run_inside(&command, self.workspace.as_ref().map(|_| "/workspace"), watch)?
                }
                false => container.run(watch)?,
            };
            Ok((ended, Some((container, unsaved))))
        })();
        let mut connections = gate.as_ref().map(Gate::connections).unwrap_or_default();
        // A host's name is the command's own text.
        connections.iter_mut().for_each(|line| line.mask(&self.secrets));
        context.note_all(network::refusals(&connections));
        let record = store.end(Record { connections, ..record }, ran.as_ref().ok().map(|(ended, _)| ended));
        // Also when the store has failed, since this is what keeps the work.
        let kept = ran.and_then(|(ended, left)| {
            let Some((container, unsaved)) = left else { return Ok(()) };
            if is_pooled && (unsaved.is_some() || then.is_some()) {
                engine.stop(&container.id, std::time::Duration::ZERO)?;
            }
            unsaved
                .iter()
                .try_for_each(|unsaved| unsaved.save(context, store, lease, &container, Ok(&self.secrets)))?;
            then.iter().try_for_each(|then| then(&container, ended.exit_code))?;
            if is_pooled {
                container.leave();
            }
            Ok(())
        });
        kept.and(record)
    }

    fn describe(&self, context: &Context, record: Record) -> Result<Record> {
        let mut names: Vec<String> = self.secrets.iter().map(|secret| secret.name.clone()).collect();
        names.dedup();
        let record = Record {
            command: self.command.clone(),
            conditions: Conditions {
                secret: self.conditions.bound_secrets().cloned().collect(),
                ..self.conditions.clone()
            },
            secrets: names,
            workspace: record.workspace.or_else(|| {
                self.workspace.as_ref().map(|workspace| Checkout::of(context, &workspace.folder))
            }),
            snapshot: (record.image_id.as_ref() != Some(&self.start.id)).then(|| self.start.id.clone()),
            ..record
        };
        secrets::refuse_in(&record, &self.secrets).map(|()| record)
    }

    /// A container with all in it that the command needs, not yet started.
    fn create(
        &self,
        context: &Context,
        gate: Option<&Gate>,
        run: Option<&str>,
        create: impl Fn(&[String]) -> Result<Container>,
    ) -> Result<Container> {
        let has_secrets = self.shown_secrets().count() > 0;
        let can_hide = has_secrets && self.shown_secrets().all(|secret| is_variable_name(&secret.name));
        let mut container = create(&self.arguments(&context.engine, gate, run, can_hide)?)?;
        if has_secrets && !(can_hide && container.file(launch::SHELL)?.is_some()) {
            let note = problem!(SecretFound, "`docker inspect` shows the secrets while this runs");
            context
                .note(note.hint("hiding them takes /bin/sh in the image, and names that a shell can export"));
            drop(container);
            container = create(&self.arguments(&context.engine, gate, run, false)?)?;
        }
        self.fill(&container).map(|()| container)
    }

    fn fill(&self, container: &Container) -> Result<()> {
        if !self.has_upload() {
            return Ok(());
        }
        let mut upload = self.workspace.as_ref().map_or_else(Upload::default, Workspace::upload);
        upload.texts.extend(self.shown_secrets().next().map(|_| launch::secrets_file(&self.secrets)));
        container.upload(&upload, self.conditions.user.as_ref().unwrap_or(&self.start.config.config.user))
    }

    fn has_upload(&self) -> bool {
        self.shown_secrets().count() > 0
            || self.workspace.as_ref().is_some_and(|workspace| workspace.copied.is_some())
    }

    /// Those whose values the command gets.
    pub fn shown_secrets(&self) -> impl Iterator<Item = &Secret> {
        self.secrets.iter().filter(|secret| secret.host.is_none())
    }

    fn watch<'a>(&self, log: Option<Log<'a>>) -> Watch<'a> {
        Watch { streams: self.streams, timeout: self.conditions.time_limit(), log }
    }

    /// Those of `docker run` and `docker create`.
    fn arguments(
        &self,
        engine: &Engine,
        gate: Option<&Gate>,
        run: Option<&str>,
        hides_secrets: bool,
    ) -> Result<Vec<String>> {
        let mut arguments = base_flags(&self.conditions);
        arguments.extend(run.map(|id| format!("--label={RUN_LABEL}={id}")));
        arguments.extend((self.streams != Streams::Logged).then(|| "--interactive".into()));
        arguments.extend(self.streams.is_terminal().then(|| "--tty".into()));
        arguments.extend(self.shown_secrets().next().map(|_| launch::volume_flag()));
        arguments.extend(
            self.shown_secrets().filter(|_| !hides_secrets).map(|secret| format!("--env={}", secret.name)),
        );
        arguments.extend(gate.map(Gate::mount).transpose()?.flatten());
        if let Some(workspace) = &self.workspace {
            arguments.extend(workspace.flags(engine)?);
        }
        let is_launched = hides_secrets || gate.is_some();
        arguments.extend(is_launched.then(launch::own_flag));
        let command = if is_launched {
            launch::first(&self.command, gate, hides_secrets)
        } else {
            self.command.clone()
        };
        Ok([arguments, vec![self.start.id.to_string()], command].concat())
    }
}

/// The init process passes signals on, which a command that is process 1 would ignore.
pub fn base_flags(conditions: &Conditions) -> Vec<String> {
    [vec!["--init".into(), "--entrypoint=".into()], conditions.flags()].concat()
}

/// The command has this program's output, unless that is kept for JSON.
pub fn own_streams(context: &Context) -> Streams {
    if context.is_json { Streams::Diverted } else { Streams::Shared }
}

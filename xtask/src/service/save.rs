//! Saving a sandbox's work on this machine: a patch, a branch, and a task's snapshot in the engine.

use sandcast_core::host::{self, terminal};
use sandcast_core::support::{Exit, Failure, Result, count, printable, problem, quote};
use sandcast_images::image::Context;

use super::shelf::Shelf;
use super::tasks::Hook;
use super::{SaveError, Saver, log, snapshot};
use crate::backend::Guest;
use crate::sandbox::snapshot::Snapshot;
use crate::sandbox::state::Task;
use crate::sandbox::{Event, Sandbox, Secret};
use crate::store::{Purpose, Store};
use crate::workspace::{Baseline, Changes};

pub struct ToEngine<'a>(pub &'a Context);

/// What else was asked for once the work was safe, and whether that was done.
type Afterwards = Result<()>;

impl Saver for ToEngine<'_> {
    fn save(
        &self,
        store: &Store,
        sandbox: &Sandbox,
        guest: &Guest,
        secrets: &[Secret],
    ) -> Result<(), SaveError> {
        let saving = Saving { context: self.0, store, sandbox, guest, secrets };
        let unsaved = |failure: Failure| match failure.exit {
            Exit::Outside => SaveError::Failed(failure),
            Exit::Refused | Exit::Invalid => SaveError::Refused(failure),
        };
        let mut afterwards = Vec::new();
        if sandbox.keep.changes {
            afterwards.push(saving.changes().map_err(unsaved)?);
        }
        if let Some(task) = &sandbox.keep.task {
            afterwards.push(saving.snapshot(task).map_err(unsaved)?);
        }
        sandcast_core::support::diagnostic::all(afterwards).map(drop).map_err(SaveError::Incomplete)
    }
}

struct Saving<'a> {
    context: &'a Context,
    store: &'a Store,
    sandbox: &'a Sandbox,
    guest: &'a Guest,
    secrets: &'a [Secret],
}

impl Saving<'_> {
    /// Keeps the patch, and then makes the branch.
    fn changes(&self) -> Result<Afterwards> {
        let run = &self.sandbox.run;
        let folder = log::folder_of(&self.context.home, run)?;
        let baseline = Baseline::load(&folder)?;
        let changes = Changes::of(&baseline, self.guest, self.secrets)?;
        changes.keep(&folder)?;
        self.store.add_event(run, Event::Changes { files: changes.list.len() })?;
        for path in &changes.masked {
            self.context.note(problem!(
                SecretFound,
                "{} held a secret, for which the changes have `***`",
                printable(path)
            ));
        }
        let files = count(changes.list.len(), "file");
        let patch = format!("`sandcast changes {}` gives the patch", quote::shell(run));
        let summary = match &baseline.branch {
            None if changes.list.is_empty() => "no file".into(),
            None => format!("{files}; {patch}"),
            Some(_) if changes.list.is_empty() => "no file, so no branch was made".into(),
            Some(branch) => match branch.commit(self.context, run, &changes) {
                Ok(commit) => {
                    self.store.add_event(run, Event::Branch { branch: branch.name.clone(), commit })?;
                    format!("{files}, now on the branch {}; {patch}", branch.name)
                }
                Err(failure) => {
                    let problem =
                        problem!(Conflict, "the branch `{}` was not made", branch.name).because(failure);
                    let hint =
                        format!("the work is kept: `sandcast changes {} | git apply`", quote::shell(run));
                    return Ok(Err(problem.hint(hint).outside()));
                }
            },
        };
        terminal::progress("Changed", summary);
        Ok(Ok(()))
    }

    /// Keeps the files as the task's snapshot, and then runs the hooks.
    fn snapshot(&self, task: &Task) -> Result<Afterwards> {
        terminal::progress("Saving", &task.name);
        let images = [&task.image, &self.sandbox.start];
        let id = snapshot::save(
            &Shelf { context: self.context, store: self.store, site: self.sandbox.site.clone() },
            self.guest,
            self.secrets,
            images,
            task.has_workspace,
        )?;
        let saved = Snapshot {
            owner: task.owner.clone(),
            expires_at: Some(host::time_from_now(task.ttl)),
            has_workspace: Some(task.has_workspace),
            ..Snapshot::new(&task.name, id, task.image.clone(), host::now())
        };
        self.store.put_snapshot(Purpose::Task, &saved)?;
        let event = Event::Save { snapshot: saved.id.clone(), task: Some(task.name.clone()) };
        self.store.add_event(&self.sandbox.run, event)?;
        let hooks: &[Hook] = if task.is_first { &[Hook::Create, Hook::Pause] } else { &[Hook::Pause] };
        Ok(hooks.iter().try_for_each(|hook| hook.run(&self.context.home, &saved)))
    }
}

//! `wait`: until the command of a run or of a named sandbox has ended.

use std::time::Duration;

use sandcast_core::support::{Result, problem, usage};

use super::sandbox::Sandboxes;
use crate::service::named::{self, Turn};

const POLL: Duration = Duration::from_millis(40);

impl Sandboxes<'_> {
    /// Gives the command's exit code. An agent's work is on its branch by then.
    pub fn wait(&self, id: &str) -> Result<i32> {
        let Self { context, service, variables, .. } = self;
        while let Some(named) = service.store.find_named(id)? {
            let is_supervised = service.is_supervised(&named)?;
            if named.is_command_running() && is_supervised {
                std::thread::sleep(POLL);
                continue;
            }
            // The call that has the turn may be about to start the command.
            let turn = Turn::take(context, service, variables, id)?;
            let Some(named) = service.store.find_named(id)? else { break };
            if named.command.is_none() {
                return Err(usage(
                    format!("`{id}` has no command to wait for"),
                    "`sandbox create` takes one after `--`",
                ));
            }
            let Some(code) = service.overview(&named)?.exit_code else {
                turn.bring_back()?;
                continue;
            };
            turn.revive()?;
            if named.agent.is_some()
                && let Some(synced) = context.or_note(turn.sync())
            {
                context.note_all(synced.finding);
            }
            context.note_all(named::refusals(&named, &service.store.get(id)?));
            return Ok(code);
        }
        service.store.get(id)?;
        while service.is_active(id)? {
            std::thread::sleep(POLL);
        }
        service.store.get(id)?.exit_code.ok_or_else(|| {
            let problem = problem!(NoSuchRun, "the command of `{id}` has no exit code");
            problem
                .hint("it never started, or it was cut short; `sandcast records show` has the outcome")
                .outside()
        })
    }
}

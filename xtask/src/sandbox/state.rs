//! A sandbox as the store has it, and the moves between its states. docs/architecture.md draws them.

use std::time::Duration;

use sandcast_core::host::site::Site;
use sandcast_core::oci::Digest;
use serde::{Deserialize, Serialize};

/// A sandbox is in the store from before its container exists until after that is gone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    /// The name of its container, which no other has.
    pub name: String,
    /// The id of its run. One in a pool has the id that a run gets unless it brings its own.
    pub run: String,
    /// The identity of the back end that it lives on.
    pub backend: String,
    /// How that back end is reached.
    pub site: Site,
    /// The image, or the snapshot on one, that it started from.
    pub start: Digest,
    /// The key of the pool that it was made for.
    pub pool: Option<String>,
    pub state: State,
    /// When its command is ended, if that has a time limit.
    pub deadline: Option<String>,
    pub keep: Keep,
    /// How often saving its work has failed.
    pub failed_saves: u32,
}

/// Where a container is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Its container is being made, and may or may not exist.
    Creating,
    /// It waits in a pool, with nobody looking after it.
    Pooled,
    /// Its files are being put in.
    Preparing,
    Running,
    /// It is a named sandbox's, and stays with nobody looking after it until that is paused or removed.
    Ready,
    /// Its command is over, and its work is still only in the container.
    Saving,
    /// Its work could not be saved, so its stopped container is left to the user.
    Held,
    /// Nothing in it is needed any more.
    Removing,
}

/// What is to be kept of a sandbox's work.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keep {
    /// Whether what changed in its workspace becomes a patch. The baseline is in the run's folder.
    pub changes: bool,
    pub task: Option<Task>,
    /// Whether the container is a named sandbox's, whose record and baseline outlast it.
    pub is_named: bool,
    /// The names of the secrets whose values the sandbox has had. Nothing is saved unless they can be searched for.
    pub secrets: Vec<String>,
}

/// The task whose snapshot a sandbox's files become.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub name: String,
    pub owner: Option<String>,
    pub ttl: Duration,
    /// The image under all of the task's snapshots.
    pub image: Digest,
    pub has_workspace: bool,
    pub is_first: bool,
}

impl State {
    pub const ALL: [Self; 8] = [
        Self::Creating,
        Self::Pooled,
        Self::Preparing,
        Self::Running,
        Self::Ready,
        Self::Saving,
        Self::Held,
        Self::Removing,
    ];

    /// The states that this one may move to.
    pub fn next(self) -> &'static [Self] {
        match self {
            Self::Creating => &[Self::Pooled, Self::Preparing, Self::Removing],
            Self::Pooled => &[Self::Preparing, Self::Removing],
            Self::Preparing => &[Self::Running, Self::Ready, Self::Removing],
            Self::Ready => &[Self::Removing],
            Self::Running => &[Self::Saving],
            Self::Saving => &[Self::Held, Self::Removing],
            Self::Held => &[Self::Saving, Self::Removing],
            Self::Removing => &[],
        }
    }

    /// The state that it moves to when the call that looked after it has ended. `None` if it needs nobody.
    pub fn when_abandoned(self) -> Option<Self> {
        match self {
            Self::Creating | Self::Preparing | Self::Removing => Some(Self::Removing),
            Self::Running | Self::Saving => Some(Self::Saving),
            Self::Pooled | Self::Ready | Self::Held => None,
        }
    }
}

impl Keep {
    /// Whether nothing is to be kept when the command ends.
    pub fn is_nothing(&self) -> bool {
        !self.changes && self.task.is_none()
    }
}

impl Sandbox {
    /// Whether the task's snapshot is going to be replaced by this sandbox's files.
    pub fn will_save(&self, task: &str) -> bool {
        let is_its_task = self.keep.task.as_ref().is_some_and(|own| own.name == task);
        is_its_task && !matches!(self.state, State::Held | State::Removing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether moves lead from `from` to `to` without passing through `avoided`.
    fn leads(from: State, to: State, avoided: &mut Vec<State>) -> bool {
        avoided.push(from);
        from == to || from.next().iter().any(|next| !avoided.contains(next) && leads(*next, to, avoided))
    }

    #[test]
    fn every_state_is_reached_and_ends_in_removal() {
        for state in State::ALL {
            assert!(leads(State::Creating, state, &mut Vec::new()), "{state:?}");
            assert!(leads(state, State::Removing, &mut Vec::new()), "{state:?}");
        }
    }

    #[test]
    fn a_sandbox_that_ran_is_not_removed_unsaved_nor_used_again() {
        assert!(!leads(State::Running, State::Removing, &mut vec![State::Saving]));
        assert!(!leads(State::Saving, State::Running, &mut Vec::new()));
    }

    #[test]
    fn an_abandoned_sandbox_makes_an_allowed_move_or_none() {
        for state in State::ALL {
            assert!(
                state.when_abandoned().is_none_or(|to| to == state || state.next().contains(&to)),
                "{state:?}"
            );
        }
    }
}

//! Locks that the system lets go however their holder ends. They are files, or the database's own where it is shared.

use std::fs::File;
use std::time::Duration;

use sandcast_core::support::Result;

use super::Store;

const POLL: Duration = Duration::from_millis(10);

/// What a lock is on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Subject {
    /// One container. It is taken only inside a transaction, so that it comes and goes with the container's entry.
    Container,
    /// The name of a sandbox.
    Name,
    /// A process that supervises sandboxes. It holds this for as long as it lives.
    Keeper,
    /// A set-up that is being made.
    Setup,
}

/// A lock on a sandbox, a name or the like. Dropping it lets go.
pub struct Lock(pub(super) Box<dyn Held>);

pub(super) trait Held: Send {
    fn file(&self) -> Option<&File>;
}

impl Lock {
    /// The lock's file, if it is one. A child process that inherits this holds the lock too.
    pub fn file(&self) -> Option<&File> {
        self.0.file()
    }
}

impl Store {
    /// Takes a lock, or gives `None` if another has it.
    pub fn try_lock(&self, subject: Subject, name: &str) -> Result<Option<Lock>> {
        self.0.try_lock(subject, name)
    }

    /// Takes a lock, and waits for as long as another has it.
    pub fn lock(&self, subject: Subject, name: &str) -> Result<Lock> {
        loop {
            if let Some(lock) = self.try_lock(subject, name)? {
                return Ok(lock);
            }
            std::thread::sleep(POLL);
        }
    }

    /// Whether someone holds this lock now.
    pub fn is_locked(&self, subject: Subject, name: &str) -> Result<bool> {
        self.0.is_locked(subject, name)
    }

    /// Removes what the locks of killed calls have left.
    pub fn sweep_locks(&self) -> Result<()> {
        if self.is_shared() { Ok(()) } else { self.transaction(|| self.0.sweep_locks()) }
    }
}

//! How long a registry that fails is tried again.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sandcast_core::host::terminal;
use sandcast_core::support::{Failure, Result, printable};

/// The waits double from a tenth of a second: 25 s in all.
const RETRIES: u32 = 8;
/// For a registry that has not answered once, 3 s. It is as many times as one may name a wait of its own.
pub const FEW_RETRIES: u32 = 5;
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub enum Fault {
    Permanent(Failure),
    /// With the wait that the registry asked for.
    Transient(Failure, Option<Duration>),
}

/// What one call of sandcast has learnt of a registry, whichever repository it asked for.
#[derive(Default)]
pub struct Health {
    has_answered: AtomicBool,
    gave_up: OnceLock<Failure>,
}

impl Health {
    pub fn note_answer(&self) {
        self.has_answered.store(true, Ordering::Relaxed);
    }

    /// Once that has been in vain, nothing waits for this registry again.
    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T, Fault>) -> Result<T> {
        let has_answered = || self.has_answered.load(Ordering::Relaxed);
        if let Some(failure) = self.gave_up.get()
            && !has_answered()
        {
            return Err(failure.clone());
        }
        let mut retries = 0;
        loop {
            let (failure, asked) = match attempt() {
                Ok(value) => return Ok(value),
                Err(Fault::Permanent(failure)) => return Err(failure),
                Err(Fault::Transient(failure, asked)) => (failure, asked),
            };
            let is_slow = asked.is_some_and(|wait| wait > Duration::from_secs(5));
            if retries >= if has_answered() && !is_slow { RETRIES } else { FEW_RETRIES }
                || self.gave_up.get().is_some()
            {
                let _ = self.gave_up.set(failure.clone());
                return Err(failure);
            }
            let wait = asked.unwrap_or(Duration::from_millis(100 << retries)).min(LONGEST_WAIT);
            if wait > Duration::from_secs(2) {
                terminal::progress("Waiting", printable(&format!("{} s: {failure}", wait.as_secs())));
            }
            std::thread::sleep(wait);
            retries += 1;
        }
    }
}

/// Reads a `Retry-After`, which is a number of seconds or a date.
pub fn parse_wait(header: &str) -> Option<Duration> {
    let until = || {
        jiff::fmt::rfc2822::parse(header)
            .ok()?
            .timestamp()
            .duration_since(jiff::Timestamp::now())
            .try_into()
            .ok()
    };
    header.trim().parse().ok().map(Duration::from_secs).or_else(until)
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::Permanent(failure)
    }
}

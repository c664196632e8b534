//! Clean-up that runs when its guard is dropped, or when a signal ends the program first.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::origin::{Origin, WithOrigin};

type Action = Box<dyn FnOnce() + Send>;
type Handler = Box<dyn Fn(&Origin) + Send>;

static PENDING: Mutex<BTreeMap<u64, Action>> = Mutex::new(BTreeMap::new());
static DIVERSION: Mutex<Option<Handler>> = Mutex::new(None);
static NEXT: AtomicU64 = AtomicU64::new(0);

#[must_use = "the action runs when this is dropped"]
pub struct Undo(u64);

/// The action runs with the list locked, so it must not make or drop an `Undo` itself.
pub fn later(action: impl FnOnce() + Send + 'static) -> Undo {
    let key = NEXT.fetch_add(1, Ordering::Relaxed);
    pending().insert(key, Box::new(action));
    Undo(key)
}

impl Undo {
    pub fn cancel(self) {
        pending().remove(&self.0);
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        let mut pending = pending();
        if let Some(action) = pending.remove(&self.0) {
            action();
        }
    }
}

/// From now on, Ctrl-C and its kin run what is pending, newest first, and then exit.
pub fn watch_signals() -> std::io::Result<()> {
    let mut signals = SignalsInfo::<WithOrigin>::new([SIGINT, SIGTERM, SIGHUP])?;
    std::thread::spawn(move || {
        let is_diverted = |signal: &Origin| {
            DIVERSION.lock().is_ok_and(|handler| handler.as_ref().map(|handle| handle(signal)).is_some())
        };
        if let Some(Origin { signal, .. }) = signals.forever().find(|signal| !is_diverted(signal)) {
            // The lock is never given back, which stops every other thread at its next guard.
            let mut pending = pending();
            while let Some((_, action)) = pending.pop_last() {
                action();
            }
            std::process::exit(128 + signal);
        }
    });
    Ok(())
}

/// While `work` runs, a signal goes to `handle` instead of ending the program.
pub fn diverting<T>(handle: impl Fn(&Origin) + Send + 'static, work: impl FnOnce() -> T) -> T {
    let set = |handler| *DIVERSION.lock().unwrap_or_else(PoisonError::into_inner) = handler;
    set(Some(Box::new(handle)));
    let result = work();
    set(None);
    result
}

/// While `work` runs, a signal waits. It must not make or drop an `Undo`.
pub fn undisturbed<T>(work: impl FnOnce() -> T) -> T {
    let _held = pending();
    work()
}

fn pending() -> MutexGuard<'static, BTreeMap<u64, Action>> {
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}

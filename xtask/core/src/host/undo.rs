//! Clean-up that runs when its guard is dropped, or when a signal ends the program first.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

type Action = Box<dyn FnOnce() + Send>;
type Handler = Box<dyn Fn(i32) + Send>;

static PENDING: Mutex<BTreeMap<u64, Action>> = Mutex::new(BTreeMap::new());
/// Shared by all work that a signal must not cut short, so any number of threads can clean up at once.
/// A signal takes it for good, which stops every other thread at its next guard.
static ALIVE: RwLock<()> = RwLock::new(());
static DIVERSION: Mutex<Option<Handler>> = Mutex::new(None);
static NEXT: AtomicU64 = AtomicU64::new(0);

/// A guard whose action runs when it is dropped, or when a signal ends the program.
#[must_use = "the action runs when this is dropped"]
pub struct Undo(u64);

/// A guard whose action runs only if a signal ends the program.
#[must_use = "the action is forgotten when this is dropped"]
pub struct OnSignal(u64);

/// A guard during whose life signals go to a handler.
#[must_use = "signals end the program again when this is dropped"]
pub struct Diversion(());

/// Has the action run when the guard is dropped. It must not make or drop a guard itself.
pub fn later(action: impl FnOnce() + Send + 'static) -> Undo {
    Undo(register(Box::new(action)))
}

/// Has the action run only if a signal ends the program while the guard lives.
pub fn on_signal(action: impl FnOnce() + Send + 'static) -> OnSignal {
    OnSignal(register(Box::new(action)))
}

/// Sends signals to `handle` while the guard lives, so that they do not end the program.
pub fn divert(handle: impl Fn(i32) + Send + 'static) -> Diversion {
    *lock(&DIVERSION) = Some(Box::new(handle));
    Diversion(())
}

/// Runs `work`, and has any signal wait until it is done. It must not make or drop a guard.
pub fn undisturbed<T>(work: impl FnOnce() -> T) -> T {
    let _alive = ALIVE.read().unwrap_or_else(PoisonError::into_inner);
    work()
}

/// Has Ctrl-C, TERM and HUP run the pending actions, newest first, and then exit.
pub fn watch_signals() -> std::io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    std::thread::spawn(move || {
        for signal in signals.forever() {
            if let Some(handle) = &*lock(&DIVERSION) {
                handle(signal);
                continue;
            }
            let _ending = ALIVE.write().unwrap_or_else(PoisonError::into_inner);
            let pending = std::mem::take(&mut *lock(&PENDING));
            for action in pending.into_values().rev() {
                action();
            }
            std::process::exit(128 + signal);
        }
    });
    Ok(())
}

impl Undo {
    /// Drops the guard without running its action.
    pub fn cancel(self) {
        forget(self.0);
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        undisturbed(|| {
            let action = lock(&PENDING).remove(&self.0);
            if let Some(action) = action {
                action();
            }
        });
    }
}

impl Drop for OnSignal {
    fn drop(&mut self) {
        forget(self.0);
    }
}

impl Drop for Diversion {
    fn drop(&mut self) {
        *lock(&DIVERSION) = None;
    }
}

fn register(action: Action) -> u64 {
    let key = NEXT.fetch_add(1, Ordering::Relaxed);
    undisturbed(|| lock(&PENDING).insert(key, action));
    key
}

fn forget(key: u64) {
    let action = undisturbed(|| lock(&PENDING).remove(&key));
    drop(action);
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

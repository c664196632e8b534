//! Holding the sandbox's processes, and the deadlines that the guest keeps by itself.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use sandcast_guest::calls::Deadlines;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep_until};

use crate::everyone::{self, Frozen};

/// The container's exit code once its time is up.
const EXPIRED: i32 = 124;

#[derive(Default)]
pub struct Clock {
    is_held: Cell<bool>,
    frozen: RefCell<Vec<Frozen>>,
    ends_at: Cell<Option<Instant>>,
    timer: RefCell<Option<JoinHandle<()>>>,
}

impl Clock {
    pub fn is_held(&self) -> bool {
        self.is_held.get()
    }

    pub async fn hold(&self) {
        self.is_held.set(true);
        let frozen = everyone::freeze().await;
        if self.is_held() {
            self.frozen.borrow_mut().push(frozen);
        }
    }

    pub fn release(&self) {
        self.is_held.set(false);
        self.frozen.take();
    }

    pub fn time_left(&self) -> Duration {
        self.ends_at.get().map_or(Duration::MAX, |time| time.saturating_duration_since(Instant::now()))
    }

    pub fn set(self: &Rc<Self>, deadlines: Deadlines) {
        let now = Instant::now();
        self.ends_at.set(deadlines.end_after.and_then(|after| now.checked_add(after)));
        let clock = self.clone();
        let timer = spawn_local(async move {
            if let Some(time) = deadlines.hold_after.and_then(|after| now.checked_add(after)) {
                sleep_until(time).await;
                clock.hold().await;
            }
            if let Some(time) = clock.ends_at.get() {
                sleep_until(time).await;
                std::process::exit(EXPIRED);
            }
        });
        if let Some(earlier) = self.timer.replace(Some(timer)) {
            earlier.abort();
        }
    }
}

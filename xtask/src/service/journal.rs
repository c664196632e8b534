//! Writing events and connections to the store as they happen. One thread does that for all sandboxes of this process,
//! so that neither a proxy nor a command ever waits for the store.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use sandcast_core::host::{self, Home};
use sandcast_core::support::Result;

use crate::egress::Proxy;
use crate::sandbox::Event;
use crate::sandbox::event::Timed;
use crate::sandbox::record::Connections;
use crate::store::Store;

/// The most events that one run's allowed connections make, and as many for the rest. Past that, the record still
/// counts them.
const MAX_EVENTS: usize = 100_000;
/// The most events that wait while the store fails. Later ones are lost.
const MAX_WAITING: usize = 200_000;
/// How often the records' counts of bytes are brought up to date, and a store that has failed is tried again.
const INTERVAL: Duration = Duration::from_secs(1);
/// The pause after a write, in which the next events gather.
const BREATH: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Journal(Sender<Message>);

/// Keeps one run's connections up to date. Dropping it writes what is left.
pub struct Page {
    journal: Journal,
    run: String,
}

enum Message {
    Event(String, Timed),
    Open(String, Tally),
    /// Writes all that has come, forgets the run if one is named, and answers.
    Flush(Option<String>, Sender<()>),
}

struct Tally {
    proxy: Arc<Proxy>,
    /// The connections that a named sandbox's earlier supervisors have counted.
    earlier: Vec<Connections>,
    stored: Vec<Connections>,
}

struct Writer {
    home: Home,
    store: Option<Store>,
    unwritten: Vec<(String, Timed)>,
    tallies: HashMap<String, Tally>,
}

impl Journal {
    pub fn start(home: &Home) -> Self {
        let (sender, receiver) = channel();
        let writer =
            Writer { home: home.clone(), store: None, unwritten: Vec::new(), tallies: HashMap::new() };
        std::thread::spawn(move || writer.run(&receiver));
        Self(sender)
    }

    /// Has an event of this moment written soon.
    pub fn add(&self, run: &str, event: Event) {
        let _ = self.0.send(Message::Event(run.to_owned(), Timed { time: host::now(), event }));
    }

    /// Waits until the store has been given every event so far.
    pub fn flush(&self) {
        self.close(None);
    }

    /// Has the proxy's events and counts written for the run, on top of the `earlier` counts.
    pub fn open(&self, run: &str, proxy: Arc<Proxy>, earlier: Vec<Connections>) -> Page {
        let journal = self.clone();
        let id = run.to_owned();
        let [allowed, others] = [AtomicUsize::new(0), AtomicUsize::new(0)];
        proxy.report_to(Box::new(move |event| {
            let count =
                if matches!(event, Event::Connect { allowed: true, .. }) { &allowed } else { &others };
            if count.fetch_add(1, Ordering::Relaxed) < MAX_EVENTS {
                journal.add(&id, event);
            }
        }));
        let _ = self.0.send(Message::Open(run.to_owned(), Tally { proxy, earlier, stored: Vec::new() }));
        Page { journal: self.clone(), run: run.to_owned() }
    }

    fn close(&self, run: Option<String>) {
        let (done, written) = channel();
        let _ = self.0.send(Message::Flush(run, done));
        let _ = written.recv();
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        self.journal.close(Some(self.run.clone()));
    }
}

impl Writer {
    fn run(mut self, messages: &Receiver<Message>) {
        let mut counted_at = Instant::now();
        loop {
            let first = match messages.recv_timeout(INTERVAL) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            let mut flushes = Vec::new();
            let mut touched = Vec::new();
            for message in first.into_iter().chain(messages.try_iter()) {
                match message {
                    Message::Event(run, event) if self.unwritten.len() < MAX_WAITING => {
                        if matches!(event.event, Event::Connect { .. } | Event::HandshakeFailed { .. }) {
                            touched.push(run.clone());
                        }
                        self.unwritten.push((run, event));
                    }
                    Message::Event(..) => {}
                    Message::Open(run, tally) => drop(self.tallies.insert(run, tally)),
                    Message::Flush(run, done) => flushes.push((run, done)),
                }
            }
            touched.extend(flushes.iter().filter_map(|(run, _)| run.clone()));
            if counted_at.elapsed() >= INTERVAL {
                counted_at = Instant::now();
                touched.extend(self.tallies.keys().cloned());
            }
            // A full disk must not end a command, so what fails is tried again with the next round.
            let _ = self.write(touched);
            let is_awaited = !flushes.is_empty();
            for (run, done) in flushes {
                run.and_then(|run| self.tallies.remove(&run));
                let _ = done.send(());
            }
            if !is_awaited {
                std::thread::sleep(BREATH);
            }
        }
    }

    /// Writes the events, and the counts of those of these runs that have changed.
    fn write(&mut self, mut runs: Vec<String>) -> Result<()> {
        runs.sort();
        runs.dedup();
        let mut changed = Vec::new();
        for run in runs {
            let Some(tally) = self.tallies.get(&run) else { continue };
            let connections = tally.proxy.connections();
            if connections != tally.stored {
                changed.push((run, Connections::sum(&tally.earlier, connections.clone()), connections));
            }
        }
        if self.unwritten.is_empty() && changed.is_empty() {
            return Ok(());
        }
        let store = match &mut self.store {
            Some(store) => store,
            none => none.insert(Store::open(&self.home)?),
        };
        store.transaction(|| {
            self.unwritten.iter().try_for_each(|(run, event)| store.add_timed(run, event))?;
            changed.iter().try_for_each(|(run, all, _)| store.set_connections(run, all.clone()))
        })?;
        self.unwritten.clear();
        for (run, _, own) in changed {
            self.tallies.entry(run).and_modify(|tally| tally.stored = own);
        }
        Ok(())
    }
}

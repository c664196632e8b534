//! The threads that work on the store and the back end, each with a connection of its own.
//!
//! There are three lanes, so that a question never waits behind a create, nor a create behind a build.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use http::StatusCode;
use sandcast_core::support::{Failure, Result};
use tokio::sync::oneshot;

use super::error::{Answer, Error};
use super::{Server, limits};
use crate::run::sandbox::Sandboxes;
use crate::store::Store;

type Job = Box<dyn FnOnce(Result<&Work, Failure>) + Send>;

/// What a job has to work with.
pub struct Work {
    pub server: &'static Server,
    pub sandboxes: Sandboxes<'static>,
}

pub struct Lanes {
    /// For what only asks the store or a guest.
    pub quick: Lane,
    /// For what makes, saves or removes a container.
    pub slow: Lane,
    pub builds: Lane,
    /// The queue of each sandbox for which a job runs or waits.
    queues: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    /// The places in all of those queues together.
    waiting: tokio::sync::Semaphore,
}

pub struct Lane {
    threads: usize,
    sender: SyncSender<Job>,
    receiver: Mutex<Receiver<Job>>,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            quick: Lane::new(4, 1000),
            slow: Lane::new(12, 1000),
            builds: Lane::new(1, 20),
            queues: Mutex::default(),
            waiting: tokio::sync::Semaphore::new(1000),
        }
    }
}

impl Lanes {
    pub fn start(&'static self, server: &'static Server) {
        for lane in [&self.quick, &self.slow, &self.builds] {
            for _ in 0..lane.threads {
                std::thread::spawn(move || lane.work(server));
            }
        }
    }

    /// Runs a job for one sandbox in the slow lane, once those before it have ended.
    ///
    /// They would wait for each other anyway. Here they wait with no thread, so one sandbox cannot take them all.
    pub async fn run_for<T: Send + 'static>(
        &self,
        sandbox: String,
        job: impl FnOnce(&Work, &str) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        let queue = self.queue_of(&sandbox);
        let place = match self.waiting.try_acquire() {
            Ok(_waiting) if Arc::strong_count(&queue) <= limits::CALLS_PER_SANDBOX => {
                queue.lock_owned().await
            }
            _ => return Err(Error::too_many("too many requests wait for this server")),
        };
        let in_its_place = move |work: &Work| {
            let _place = place;
            job(work, &sandbox)
        };
        self.slow.run(in_its_place).await
    }

    fn queue_of(&self, sandbox: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut queues = self.queues.lock().unwrap_or_else(PoisonError::into_inner);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(sandbox).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(sandbox.to_owned(), Arc::downgrade(&queue));
        queue
    }
}

impl Lane {
    fn new(threads: usize, places: usize) -> Self {
        let (sender, receiver) = sync_channel(places);
        Self { threads, sender, receiver: Mutex::new(receiver) }
    }

    /// Runs the job to its end, also if the client goes away meanwhile.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Work) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        let failed =
            || Error::new(StatusCode::INTERNAL_SERVER_ERROR, "sandcast has a fault; its log says where");
        self.submit(job)?.await.map_err(|_| failed())?
    }

    pub fn submit<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Work) -> Answer<T> + Send + 'static,
    ) -> Answer<oneshot::Receiver<Answer<T>>> {
        let (tell, told) = oneshot::channel();
        let job: Job = Box::new(move |work| drop(tell.send(work.map_err(Error::from).and_then(job))));
        self.sender.try_send(job).map_err(|_| Error::too_many("too many requests wait for this server"))?;
        Ok(told)
    }

    fn work(&self, server: &'static Server) {
        let mut own = None;
        loop {
            let next = self.receiver.lock().unwrap_or_else(PoisonError::into_inner).recv();
            let Ok(job) = next else { return };
            let work = own.take().map_or_else(|| Work::open(server), Ok);
            if catch_unwind(AssertUnwindSafe(|| job(work.as_ref().map_err(Failure::clone)))).is_ok() {
                own = work.ok();
            }
        }
    }
}

impl Work {
    pub fn open(server: &'static Server) -> Result<Self> {
        Ok(Self { server, sandboxes: server.open()? })
    }

    pub fn store(&self) -> &Store {
        &self.sandboxes.service.store
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_sandboxs_queue_has_an_end() {
        // No thread works in these lanes, so every job waits.
        let lanes = Lanes::default();
        let ask = |sandbox: &str| Box::pin(lanes.run_for(sandbox.to_owned(), |_, _| Ok(())));
        let mut waiting = Vec::from_iter((0..limits::CALLS_PER_SANDBOX).map(|_| ask("a")));
        assert!(waiting.iter_mut().all(|job| job.now_or_never().is_none()));
        assert_eq!(ask("a").now_or_never().unwrap().unwrap_err().status, StatusCode::TOO_MANY_REQUESTS);
        assert!(ask("b").now_or_never().is_none());
    }
}

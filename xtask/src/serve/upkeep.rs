//! What a server does unasked: it supervises, keeps deadlines, takes over from servers that have gone, and fills pools.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use sandcast_core::host::{self, terminal};
use sandcast_core::support::{Result, Verdict};

use super::Server;
use super::workers::Work;
use crate::sandbox::Spec;
use crate::service::named::{Keeper, Turn};
use crate::service::sites;
use crate::store::{Pool, Subject};

const SECOND: Duration = Duration::from_secs(1);
/// How long a refill waits after a create, so that it does not slow the sandbox's first command.
const COURTESY: Duration = Duration::from_millis(50);
/// How many sandboxes are worked on at once. That leaves workers for the clients.
const AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Pools {
    /// Whether a container has been taken since the last refill.
    is_wanted: Mutex<bool>,
    on_want: Condvar,
    /// The pool of each template.
    current: Mutex<HashMap<String, Pool>>,
}

impl Pools {
    pub fn want_refill(&self) {
        *self.is_wanted.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.on_want.notify_one();
    }

    fn wait(&self) {
        let is_wanted = self.is_wanted.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.on_want.wait_timeout_while(is_wanted, 2 * SECOND, |is_wanted| !*is_wanted);
        *waited.unwrap_or_else(PoisonError::into_inner).0 = false;
    }
}

/// Does the first round of each chore, and leaves threads that go on with them.
pub fn start(server: &'static Server) -> Result<()> {
    let work = Work::open(server)?;
    work.keep_deadlines()?;
    work.take_over(&mut Suspects(work.orphaning_keepers()?))?;
    work.fill_pools()?;

    repeat(server, Keeper::TICK, |work| {
        server.keeper.tick(server.context, &work.sandboxes.service, &server.variables)
    });
    repeat(server, SECOND / 4, Work::keep_deadlines);
    repeat(server, SECOND, |work| {
        server.reachable.forget_lost();
        terminal::verdict(&Verdict { findings: Vec::new(), notes: server.context.take_notes() });
        let stocked = server.keeper.take_stock(&work.sandboxes.service);
        server.is_store_up.store(stocked.is_ok(), Ordering::Relaxed);
        stocked
    });
    let mut suspects = Suspects::default();
    repeat(server, 2 * SECOND, move |work| work.take_over(&mut suspects));
    repeat(server, 10 * SECOND, |work| work.sandboxes.service.reconcile());
    if server.options.pool > 0 {
        repeat(server, Duration::ZERO, |work| {
            server.pools.wait();
            std::thread::sleep(COURTESY);
            work.fill_pools()
        });
    }
    Ok(())
}

/// Lets go of the sandboxes, so that another server takes them at once. It empties the pools, which any
/// other server fills again.
pub fn finish(server: &'static Server) -> Result<()> {
    server.keeper.close();
    sites::leave_clusters();
    let service = server.open()?.service;
    let pools = server.pools.current.lock().unwrap_or_else(PoisonError::into_inner);
    pools.values().try_for_each(|pool| service.resize_pool(pool, 0))
}

/// Has a thread do a chore again and again. A failure is told once, until the chore has succeeded again.
fn repeat(
    server: &'static Server,
    pause: Duration,
    mut chore: impl FnMut(&Work) -> Result<()> + Send + 'static,
) {
    std::thread::spawn(move || {
        let mut own = None;
        let mut is_failing = false;
        loop {
            std::thread::sleep(if is_failing { pause.max(SECOND) } else { pause });
            if server.is_draining.load(Ordering::Relaxed) {
                return;
            }
            let work = own.take().map_or_else(|| Work::open(server), Ok);
            let done = work.and_then(|work| chore(own.insert(work)));
            if let (false, Err(failure)) = (is_failing, &done) {
                server.context.note_all(failure.findings.clone());
            }
            is_failing = done.is_err();
        }
    });
}

/// The keepers that were gone at the last look.
#[derive(Default)]
struct Suspects(HashSet<String>);

impl Suspects {
    /// Gives the keepers that are gone twice in a row. Once is not enough, since one that is alive also loses its lock
    /// for a moment when the database restarts.
    fn confirm(&mut self, gone: HashSet<String>) -> Vec<String> {
        let confirmed = Vec::from_iter(gone.intersection(&self.0).cloned());
        self.0 = gone;
        confirmed
    }
}

impl Work {
    fn keep_deadlines(&self) -> Result<()> {
        self.for_each(self.store().due_by(&host::now())?, Work::expire);
        Ok(())
    }

    /// The keepers whose sandboxes no server supervises.
    fn orphaning_keepers(&self) -> Result<HashSet<String>> {
        let mut keepers = HashSet::new();
        for keeper in self.store().keepers_of_places()? {
            let is_other = keeper != self.server.keeper.id;
            if is_other
                && !(Keeper::is_server(&keeper) && self.store().is_locked(Subject::Keeper, &keeper)?)
            {
                keepers.insert(keeper);
            }
        }
        Ok(keepers)
    }

    /// Supervises the sandboxes that have no server.
    fn take_over(&self, suspects: &mut Suspects) -> Result<()> {
        let gone = self.orphaning_keepers()?;
        let mut names = self.store().places_of(None)?;
        for keeper in suspects.confirm(gone) {
            names.extend(self.store().places_of(Some(&keeper))?);
        }
        self.for_each(names, |_, turn| turn.revive());
        Ok(())
    }

    /// Has the workers do a job for each sandbox that no other call has its turn with, and waits for them.
    fn for_each(&self, names: Vec<String>, job: fn(&Work, &Turn) -> Result<()>) {
        for names in names.chunks(AT_ONCE) {
            let submit = |name: &String| {
                let name = name.clone();
                self.server.lanes.slow.submit(move |work| {
                    let Server { context, variables, .. } = work.server;
                    if let Some(turn) = Turn::try_take(context, &work.sandboxes.service, variables, &name)?
                        && work.sandboxes.is_named(&name)?
                        && !work.server.is_draining.load(Ordering::Relaxed)
                    {
                        context.or_note(job(work, &turn));
                    }
                    Ok(())
                })
            };
            let submitted: Vec<_> = names.iter().flat_map(submit).collect();
            submitted.into_iter().for_each(|done| drop(done.blocking_recv()));
        }
    }

    fn fill_pools(&self) -> Result<()> {
        let Server { context, variables, options, classes, pools, is_draining, .. } = self.server;
        let service = &self.sandboxes.service;
        let mut current = pools.current.lock().unwrap_or_else(PoisonError::into_inner);
        for (name, class) in classes.all() {
            if options.pool == 0 || is_draining.load(Ordering::Relaxed) {
                break;
            }
            let spec = Spec::new(class.conditions.clone(), variables)?;
            let pool = service.describe_pool(
                &service.site,
                &class.source,
                &class.start(context, service, variables)?,
                &spec,
            )?;
            if let Some(earlier) = current.insert(name.to_owned(), pool.clone())
                && earlier.key != pool.key
            {
                service.resize_pool(&earlier, 0)?;
            }
            match self.store().pool(&pool.key)? {
                Some(stored) if stored.size >= options.pool => service.refill(&pool.key)?,
                _ => service.resize_pool(&pool, options.pool)?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_is_gone_for_one_look_keeps_its_sandboxes() {
        let mut suspects = Suspects::default();
        let mut look = |gone: &[&str]| suspects.confirm(gone.iter().map(|id| id.to_string()).collect());
        assert_eq!(look(&["a", "b"]), [""; 0]);
        assert_eq!(look(&["b"]), ["b"]);
        assert_eq!(look(&["a"]), [""; 0]);
    }
}

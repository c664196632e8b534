//! A process that supervises named sandboxes: a server, or else one that is started for a single sandbox.
//!
//! A keeper holds a lock for as long as it lives, and each sandbox's entry names its keeper. So anybody can tell
//! whether a sandbox is supervised.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sandcast_core::host::{self, Home, process};
use sandcast_core::support::{Result, problem};
use sandcast_images::image::Context;

use super::Turn;
use super::supervisor::Supervisor;
use crate::backend::Guest;
use crate::sandbox::served::HeaderRule;
use crate::sandbox::{Named, Secret, Variables};
use crate::service::Service;
use crate::service::journal::Journal;
use crate::store::{Lock, Store, Subject};

/// Each sandbox's guest and supervisor, by its name.
type Supervisors = HashMap<String, (Guest, Arc<Mutex<Supervisor>>)>;

/// How the id of a server's keeper starts.
const SERVER: &str = "server-";
/// The one line of a keeper's process to the call that started it.
const STARTED: &str = "\0started";
/// How long a supervisor has to end after its container.
const PATIENCE: Duration = Duration::from_secs(10);

type Unseal = Box<dyn Fn(&Named) -> Result<Unsealed> + Send + Sync>;

/// What a program has given its sandbox, and the store has only encrypted.
#[derive(Default)]
pub struct Unsealed {
    pub rules: Vec<HeaderRule>,
    /// The values of its variables, which no record may hold.
    pub masked: Vec<Secret>,
}

/// What supervises named sandboxes: it holds their proxies, and records their terminals.
pub struct Keeper {
    pub id: String,
    pub journal: Journal,
    /// How many sandboxes of servers may have a container at once.
    pub(super) places: usize,
    /// Only a server has the keys for this.
    pub(super) unseal: Unseal,
    supervisors: Mutex<Supervisors>,
    /// Its lock, on a connection of its own.
    sign_of_life: Mutex<(Store, Option<Lock>)>,
}

impl Keeper {
    /// How often [`Self::tick`] is to be called.
    pub const TICK: Duration = Duration::from_millis(100);

    /// The keeper of a server, which supervises many sandboxes.
    pub fn of_server(home: &Home, places: usize, unseal: Unseal) -> Result<Arc<Self>> {
        Self::new(home, format!("{SERVER}{}", host::unique_id()), places, unseal)
    }

    /// Whether the keeper of this id is a server's.
    pub fn is_server(id: &str) -> bool {
        id.starts_with(SERVER)
    }

    fn new(home: &Home, id: String, places: usize, unseal: Unseal) -> Result<Arc<Self>> {
        let store = Store::open(home)?;
        let lock = store.lock(Subject::Keeper, &id)?;
        let sign_of_life = Mutex::new((store, Some(lock)));
        Ok(Arc::new(Self {
            id,
            journal: Journal::start(home),
            places,
            unseal,
            supervisors: Mutex::default(),
            sign_of_life,
        }))
    }

    /// Supervises one sandbox until its container is gone. This is the process that [`Turn::supervise`] starts.
    pub fn run_alone(context: &Context, name: &str, variables: &Variables) -> Result<()> {
        let keeper =
            Self::new(&context.home, host::unique_id(), usize::MAX, Box::new(|_| Ok(Unsealed::default())))?;
        let mut service = Service::new(context)?;
        service.keeper = Some(keeper.clone());
        keeper.adopt(context, &service, variables, name, None)?;
        // Whoever started this may have gone already.
        let _ = io::stderr().write_all(format!("{STARTED}\n").as_bytes());
        rustix::stdio::dup2_stderr(File::create("/dev/null")?).map_err(io::Error::from)?;
        let state = context.home.state("")?;
        while keeper.count() > 0 && state.exists() {
            // A failure, such as a full disk, is tried again with the next tick.
            let _ = keeper.tick(context, &service, variables).and_then(|()| keeper.take_stock(&service));
            if keeper.count() > 0 {
                std::thread::sleep(Self::TICK);
            }
        }
        Ok(())
    }

    /// How many sandboxes it supervises.
    pub fn count(&self) -> usize {
        self.supervisors().len()
    }

    /// The connection to a sandbox that it supervises.
    pub fn guest_of(&self, name: &str) -> Option<Guest> {
        let (guest, _) = self.supervisors().get(name)?.clone();
        if guest.is_lost() { None } else { Some(guest) }
    }

    /// Lets go of the sandboxes whose containers have stopped, and follows what has changed for the others.
    pub fn tick(&self, context: &Context, service: &Service, variables: &Variables) -> Result<()> {
        let lost: Vec<String> = self
            .supervisors()
            .iter()
            .filter(|(_, (guest, _))| guest.is_lost())
            .map(|(name, _)| name.clone())
            .collect();
        for name in lost {
            self.dismiss_if(service, &name, Guest::is_lost)?;
        }
        for named in service.store.news_for(&self.id)? {
            context.or_note(self.follow(context, service, variables, &named));
        }
        Ok(())
    }

    /// Takes its lock again if the database has dropped that, and lets go of the sandboxes that another has taken over.
    pub fn take_stock(&self, service: &Service) -> Result<()> {
        let (store, held) = &mut *lock(&self.sign_of_life);
        if held.is_none() || store.ping().is_err() {
            *held = None;
            *held = store.try_lock(Subject::Keeper, &self.id)?;
        }
        let supervised: Vec<String> = self.supervisors().keys().cloned().collect();
        let own: HashSet<String> = service.store.kept_by(&self.id)?.into_iter().collect();
        for name in supervised.iter().filter(|name| !own.contains(*name)) {
            // It may have been dismissed and adopted again since the list was made.
            if service.store.find_named(name)?.is_none_or(|named| named.keeper.as_ref() != Some(&self.id)) {
                self.dismiss_if(service, name, |_| true)?;
            }
        }
        Ok(())
    }

    /// Lets go of every sandbox, as this process ends.
    pub fn close(&self) {
        drop(std::mem::take(&mut *self.supervisors()));
        self.journal.flush();
        lock(&self.sign_of_life).1 = None;
    }

    /// Puts into effect what the store says of a sandbox, if this is its keeper.
    pub(super) fn follow(
        &self,
        context: &Context,
        service: &Service,
        variables: &Variables,
        named: &Named,
    ) -> Result<()> {
        let Some((_, supervisor)) = self.supervisors().get(&named.name).cloned() else { return Ok(()) };
        let has_container = lock(&supervisor).follow(self, context, service, variables)?;
        drop(supervisor);
        if has_container { Ok(()) } else { self.dismiss_if(service, &named.name, |_| true) }
    }

    fn adopt(
        &self,
        context: &Context,
        service: &Service,
        variables: &Variables,
        name: &str,
        connected: Option<&Guest>,
    ) -> Result<()> {
        self.dismiss_if(service, name, |_| true)?;
        let supervisor = Supervisor::begin(self, context, service, variables, name, connected)?;
        self.supervisors()
            .insert(name.to_owned(), (supervisor.guest.clone(), Arc::new(Mutex::new(supervisor))));
        Ok(())
    }

    /// Ends the sandbox's supervisor, which writes its last events and frees its ports, and then says so in the store.
    fn dismiss_if(&self, service: &Service, name: &str, is_due: impl Fn(&Guest) -> bool) -> Result<()> {
        let mut supervisors = self.supervisors();
        if !supervisors.get(name).is_some_and(|(guest, _)| is_due(guest)) {
            return Ok(());
        }
        let dismissed = supervisors.remove(name);
        drop(supervisors);
        drop(dismissed);
        service.store.transaction(|| match service.store.find_named(name)? {
            Some(named) if named.keeper.as_ref() == Some(&self.id) && self.guest_of(name).is_none() => {
                service.store.put_named(&Named { keeper: None, ..named })
            }
            _ => Ok(()),
        })
    }

    fn supervisors(&self) -> MutexGuard<'_, Supervisors> {
        lock(&self.supervisors)
    }
}

impl Service<'_> {
    /// Whether a living keeper supervises the sandbox. To a server only another server counts, since no other keeper
    /// has a sandbox's header rules.
    pub fn is_supervised(&self, named: &Named) -> Result<bool> {
        let Some(id) = &named.keeper else { return Ok(false) };
        match &self.keeper {
            Some(own) if own.id == *id => Ok(own.guest_of(&named.name).is_some()),
            Some(own) if Keeper::is_server(&own.id) && !Keeper::is_server(id) => Ok(false),
            _ => self.store.is_locked(Subject::Keeper, id),
        }
    }

    /// Has the supervisor of a container that is gone end, so that its events are written and its ports are free.
    pub(super) fn dismiss_supervisor(&self, name: &str) -> Result<()> {
        if let Some(keeper) = &self.keeper {
            keeper.dismiss_if(self, name, |_| true)?;
        }
        let is_supervised =
            || self.store.find_named(name)?.map_or(Ok(false), |named| self.is_supervised(&named));
        if !is_supervised()? {
            return Ok(());
        }
        self.store.change_named(name, |named| {
            named.revision += 1;
            Ok(())
        })?;
        let deadline = Instant::now() + PATIENCE;
        while is_supervised()? && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }
}

impl Turn<'_> {
    /// Gives the sandbox a supervisor, and waits until it has its network. A server's own supervisor goes on with a
    /// connection that it is given, since making one takes most of a pooled start on a cluster.
    pub(super) fn supervise(&self, connected: Option<&Guest>) -> Result<()> {
        let before = self.named()?;
        self.values_of_secrets(&before)?;
        if let Some(keeper) = &self.service.keeper {
            return keeper.adopt(self.context, self.service, self.variables, &self.name, connected);
        }
        let (said, saying) = io::pipe()?;
        let mut child = process::spawn_self(["supervise", &self.name], saying.into())?;
        std::thread::spawn(move || child.wait());
        let mut complaint = String::new();
        for line in BufReader::new(said).lines() {
            let line = line?;
            if line != STARTED {
                complaint += &format!("\n{line}");
                continue;
            }
            let published = self.named()?.conditions.publish;
            for ports in before.conditions.publish.iter().filter(|ports| !published.contains(ports)) {
                let note = problem!(Io, "{ports} is no longer published, since something else has that port");
                self.context
                    .note(note.hint(format!("`sandcast sandbox publish {}` takes another", self.name)));
            }
            return Ok(());
        }
        let problem = problem!(Guest, "the supervisor of `{}` did not start:{complaint}", self.name);
        Err(problem.hint("the sandbox has all its files; run this again").outside())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

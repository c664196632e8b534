//! Watching folders for a program. Each watcher has a thread with the rights of the program's user.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use sandcast_guest::calls::{Happening, Verb, Watch};
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::access::Actor;
use crate::at;

const MAX_WATCHERS: usize = 32;
/// How many happenings wait for the program. Past that, the kernel keeps some more, and then the watcher fails.
const MAX_WAITING: usize = 4096;
/// How often a watcher's thread looks whether it is still wanted.
const ONE_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };
/// How long the thread is given for what has happened just before the program asks.
const LAG: Duration = Duration::from_millis(5);
const VERBS: [(ReadFlags, Verb); 6] = [
    (ReadFlags::CREATE, Verb::Create),
    (ReadFlags::MOVED_TO, Verb::Create),
    (ReadFlags::MODIFY, Verb::Write),
    (ReadFlags::DELETE, Verb::Remove),
    (ReadFlags::MOVED_FROM, Verb::Rename),
    (ReadFlags::ATTRIB, Verb::Chmod),
];

type Queue = Rc<Mutex<mpsc::Receiver<Happening>>>;

#[derive(Default)]
pub struct Watchers {
    queues: RefCell<HashMap<u32, Queue>>,
    last_id: Cell<u32>,
}

struct Watcher {
    watch: Watch,
    actor: Actor,
    root: PathBuf,
    inotify: OwnedFd,
    /// Each watched folder's path from the root, by the kernel's number for it.
    folders: HashMap<i32, PathBuf>,
}

impl Watchers {
    pub async fn begin(&self, watch: Watch) -> io::Result<u32> {
        if self.queues.borrow().len() >= MAX_WATCHERS {
            return Err(io::Error::new(
                io::ErrorKind::QuotaExceeded,
                format!("a sandbox has at most {MAX_WATCHERS} watchers"),
            ));
        }
        let (sender, receiver) = mpsc::channel(MAX_WAITING);
        let (tell, told) = oneshot::channel();
        std::thread::Builder::new().spawn(move || match Watcher::new(watch) {
            Ok(watcher) => {
                let _ = tell.send(Ok(()));
                let _ = watcher.run(&sender);
            }
            Err(error) => drop(tell.send(Err(error))),
        })?;
        told.await.map_err(io::Error::other)??;
        self.last_id.update(|last| last + 1);
        self.queues.borrow_mut().insert(self.last_id.get(), Rc::new(Mutex::new(receiver)));
        Ok(self.last_id.get())
    }

    pub async fn take(&self, id: u32, patience: Duration) -> io::Result<Vec<Happening>> {
        let queue = self.queues.borrow().get(&id).cloned().ok_or_else(unknown)?;
        let mut queue = queue.lock().await;
        let mut happenings = Vec::new();
        if tokio::time::timeout(patience.max(LAG), queue.recv_many(&mut happenings, 512)).await == Ok(0) {
            return Err(io::Error::other(
                "the watcher has missed changes, since they came faster than they were taken",
            ));
        }
        Ok(happenings)
    }

    pub fn end(&self, id: u32) -> io::Result<()> {
        self.queues.borrow_mut().remove(&id).map(drop).ok_or_else(unknown)
    }
}

fn unknown() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "there is no such watcher")
}

impl Watcher {
    fn new(watch: Watch) -> io::Result<Self> {
        let actor = Actor::become_on_this_thread(&watch.caller)?;
        let root = actor.resolve(&watch.path);
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let mut watcher = Self { watch, actor, root, inotify, folders: HashMap::new() };
        watcher.add(Path::new(""), &mut Vec::new()).map_err(at(&watcher.root))?;
        Ok(watcher)
    }

    /// Watches a folder. If the watch is recursive, it also watches those below, and adds all that is there to `found`.
    fn add(&mut self, name: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
        let wanted = VERBS
            .iter()
            .fold(WatchFlags::ONLYDIR, |all, (flag, _)| all | WatchFlags::from_bits_retain(flag.bits()));
        let folder: PathBuf = self.root.join(name).components().collect();
        self.folders.insert(inotify::add_watch(&self.inotify, &folder, wanted)?, name.to_owned());
        if !self.watch.is_recursive {
            return Ok(());
        }
        for entry in std::fs::read_dir(folder)?.flatten() {
            let inner = name.join(entry.file_name());
            found.push(inner.clone());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                match self.add(&inner, found) {
                    Err(error)
                        if matches!(
                            error.kind(),
                            io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
                        ) => {}
                    added => added?,
                }
            }
        }
        Ok(())
    }

    fn run(mut self, queue: &mpsc::Sender<Happening>) -> io::Result<()> {
        while !queue.is_closed() {
            for (name, flags) in self.read()? {
                let Some((_, verb)) = VERBS.iter().find(|(flag, _)| flags.contains(*flag)) else { continue };
                let mut names = vec![name.clone()];
                if *verb == Verb::Create && flags.contains(ReadFlags::ISDIR) && self.watch.is_recursive {
                    // The folder may be gone again. What was put into it before it was watched counts as new.
                    let _ = self.add(&name, &mut names);
                }
                for name in names {
                    let entry = if self.watch.has_entries {
                        self.actor.entry(&self.root.join(&name)).ok()
                    } else {
                        None
                    };
                    let happening =
                        Happening { name: name.to_string_lossy().into_owned(), verb: *verb, entry };
                    queue.blocking_send(happening).map_err(|_| io::ErrorKind::BrokenPipe)?;
                }
            }
        }
        Ok(())
    }

    /// Waits a moment for the kernel's events, and gives each with its path from the root.
    fn read(&self) -> io::Result<Vec<(PathBuf, ReadFlags)>> {
        rustix::io::retry_on_intr(|| {
            rustix::event::poll(&mut [PollFd::new(&self.inotify, PollFlags::IN)], Some(&ONE_WAIT))
        })?;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut events = Vec::new();
        while let Ok(event) = reader.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                return Err(io::ErrorKind::QuotaExceeded.into());
            }
            if let (Some(folder), Some(name)) = (self.folders.get(&event.wd()), event.file_name()) {
                events.push((folder.join(OsStr::from_bytes(name.to_bytes())), event.events()));
            }
            if reader.is_buffer_empty() {
                break;
            }
        }
        Ok(events)
    }
}

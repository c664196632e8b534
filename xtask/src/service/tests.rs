//! The life cycle on the fake back end, with a kill at any step.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use proptest::prelude::*;
use sandcast_core::host::{Home, files};
use sandcast_core::oci::{Digest, ImageConfig};
use sandcast_core::support::{Result, problem};
use sandcast_guest::protocol::Output;
use sandcast_images::engine::EngineImage;

use super::claim::MAX_FAILED_SAVES;
use super::{Console, Order, SaveError, Saver, Service};
use crate::backend::fake::{Fake, Killed};
use crate::backend::{Control, Guest, Input};
use crate::sandbox::environment::WorkspaceKind;
use crate::sandbox::record::Ending;
use crate::sandbox::state::Keep;
use crate::sandbox::{Conditions, Record, Sandbox, Secret, Spec, State, Variables};
use crate::store::Store;

const WORK: &str = "/work";

/// A machine: one back end and one state folder, on which calls come and go.
struct Machine {
    backend: Fake,
    home: tempfile::TempDir,
    /// The runs whose commands have started, and so have work.
    started: RefCell<BTreeSet<String>>,
    /// The runs whose work was read out of their sandbox.
    saved: RefCell<BTreeSet<String>>,
    is_disk_full: Cell<bool>,
}

#[derive(Debug, Clone)]
enum Call {
    Run,
    /// A run whose sandcast is killed while the command sleeps.
    Abandon,
    Reconcile,
    Resize(usize),
}

#[derive(Debug, Clone, Copy)]
enum Trouble {
    None,
    KillAfter(usize),
    RebootFirst,
    BackendDown,
    DiskFull,
}

struct Attached<'a> {
    machine: &'a Machine,
    run: &'a str,
    is_killed: bool,
}

impl Machine {
    fn new() -> Self {
        // In memory, where that is to be had, so that SQLite never waits for a disk.
        let home = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        Self {
            backend: Fake::default(),
            home,
            started: RefCell::default(),
            saved: RefCell::default(),
            is_disk_full: Cell::new(false),
        }
    }

    fn service(&self) -> Service<'_> {
        let home = Home::at(self.home.path());
        let store = Store::open(&home).unwrap();
        Service {
            store,
            keeper: None,
            journal: Default::default(),
            site: Default::default(),
            open_backend: Box::new(|_, _| Ok(Arc::new(self.backend.clone()))),
            home,
            saver: Box::new(self),
            note: Box::new(drop),
        }
    }

    /// Makes one call as one process would. Gives whether it was killed.
    fn call(&self, call: &Call, trouble: Trouble, run: &str) -> bool {
        match trouble {
            Trouble::None => {}
            Trouble::KillAfter(steps) => self.backend.kill_after(Some(steps)),
            Trouble::RebootFirst => self.backend.reboot(),
            Trouble::BackendDown => self.backend.set_down(true),
            Trouble::DiskFull => self.is_disk_full.set(true),
        }
        let ended = catch_unwind(AssertUnwindSafe(|| self.perform(call, run)));
        self.backend.kill_after(None);
        self.backend.set_down(false);
        self.is_disk_full.set(false);
        match ended {
            Ok(result) => assert!(
                result.is_ok() || !matches!(trouble, Trouble::None | Trouble::KillAfter(_)),
                "{result:?}"
            ),
            Err(cause) if cause.is::<Killed>() => return true,
            Err(cause) => std::panic::resume_unwind(cause),
        }
        false
    }

    fn perform(&self, call: &Call, run: &str) -> Result<()> {
        let service = self.service();
        let spec = Spec::new(Conditions::defaults(), &Variables::new())?;
        let image = image();
        service.reconcile()?;
        let command = match call {
            Call::Reconcile => return Ok(()),
            Call::Resize(size) => {
                return service
                    .resize_pool(&service.describe_pool(&service.site, "image", &image, &spec)?, *size);
            }
            Call::Run => ["sh", "-c", "exit 3"].map(String::from).to_vec(),
            Call::Abandon => vec!["sleep".into()],
        };
        let mut live = service.create(&Order {
            site: &service.site,
            start: &image,
            spec: &spec,
            secrets: &[],
            workspace: WorkspaceKind::None,
            mounts: &[],
            record: Some(Record { id: run.into(), outcome: Ending::Running, ..Record::default() }),
            keep: Keep { changes: true, ..Keep::default() },
        })?;
        self.backend.step();
        live.guest.write_file(WORK, run.as_bytes())?;
        live.exec(&command, &Attached { machine: self, run, is_killed: matches!(call, Call::Abandon) })?;
        self.backend.step();
        live.finish()
    }

    /// What must hold between any two calls.
    fn check(&self) {
        let sandboxes = self.service().store.sandboxes().unwrap();
        for name in self.backend.names() {
            assert!(sandboxes.iter().any(|sandbox| sandbox.name == name), "the store does not know {name}");
        }
        for run in self.started.borrow().difference(&self.saved.borrow()) {
            let has_work =
                |sandbox: &&Sandbox| sandbox.run == *run && self.backend.names().contains(&sandbox.name);
            let state = sandboxes.iter().find(has_work).map(|sandbox| sandbox.state);
            assert!(
                matches!(state, Some(State::Running | State::Saving | State::Held)),
                "{run} is lost: {state:?}"
            );
        }
    }

    /// Lets calls with no trouble finish everything, and checks that nothing is left.
    fn check_after_recovery(&self, runs: usize) {
        self.call(&Call::Resize(0), Trouble::None, "");
        let service = self.service();
        for run in (0..runs).map(|number| number.to_string()) {
            service.stop(&run).unwrap();
            assert!(
                service.store.find_run(&run).unwrap().is_none_or(|record| record.outcome != Ending::Running)
            );
        }
        service.reconcile().unwrap();
        assert!(self.started.borrow().is_subset(&self.saved.borrow()));
        assert_eq!(service.store.sandboxes().unwrap(), []);
        assert_eq!(self.backend.names(), [""; 0]);
        assert_eq!(files::names_in(&service.home.state("locks").unwrap()).unwrap(), [""; 0]);
    }
}

impl Saver for &Machine {
    fn save(&self, _: &Store, sandbox: &Sandbox, guest: &Guest, _: &[Secret]) -> Result<(), SaveError> {
        self.backend.step();
        if self.is_disk_full.get() {
            return Err(SaveError::Failed(problem!(Io, "the disk is full").outside()));
        }
        assert_eq!(guest.read_file(WORK).unwrap().unwrap(), sandbox.run.as_bytes());
        self.saved.borrow_mut().insert(sandbox.run.clone());
        self.backend.step();
        Ok(())
    }
}

impl Console for Attached<'_> {
    fn attach(&self, _: Input, _: Control) -> Result<Box<dyn Any>> {
        assert!(self.machine.started.borrow_mut().insert(self.run.to_owned()));
        if self.is_killed {
            self.machine.backend.kill_after(Some(0));
        }
        self.machine.backend.step();
        Ok(Box::new(()))
    }

    fn show(&self, _: &Output) -> io::Result<()> {
        Ok(())
    }
}

fn image() -> EngineImage {
    EngineImage {
        id: Digest::of("image"),
        repo_digests: Vec::new(),
        tags: Vec::new(),
        config: ImageConfig::default(),
        raw_settings: serde_json::Value::Null,
        size_bytes: 0,
        is_one_of_several: false,
    }
}

#[test]
fn a_kill_at_each_step_of_each_call_loses_and_leaves_nothing() {
    let stories = [
        (vec![], Call::Run),
        (vec![Call::Resize(1)], Call::Run),
        (vec![Call::Abandon], Call::Reconcile),
        (vec![], Call::Resize(2)),
        (vec![Call::Resize(2), Call::Run], Call::Resize(0)),
    ];
    for (before, call) in stories {
        for step in 0.. {
            let machine = Machine::new();
            for (number, earlier) in before.iter().enumerate() {
                machine.call(earlier, Trouble::None, &number.to_string());
            }
            let was_killed = machine.call(&call, Trouble::KillAfter(step), &before.len().to_string());
            machine.check();
            machine.check_after_recovery(before.len() + 1);
            if !was_killed {
                assert!(step > 3, "{call:?} has hardly any step");
                break;
            }
        }
    }
}

#[test]
fn only_a_save_that_was_tried_counts_towards_giving_up() {
    let machine = Machine::new();
    let state = || machine.service().store.sandbox_of("0").unwrap().unwrap().state;
    machine.call(&Call::Abandon, Trouble::None, "0");
    for trouble in [Trouble::BackendDown, Trouble::DiskFull] {
        for _ in 1..MAX_FAILED_SAVES {
            machine.call(&Call::Reconcile, trouble, "");
        }
        assert_eq!(state(), State::Saving);
    }
    machine.call(&Call::Reconcile, Trouble::DiskFull, "");
    machine.call(&Call::Reconcile, Trouble::None, "");
    assert_eq!(state(), State::Held);
    machine.check_after_recovery(1);
}

#[test]
fn the_store_refuses_a_move_that_is_not_allowed() {
    let machine = Machine::new();
    let service = machine.service();
    let mut claim = service.register(&service.site, image().id, None).unwrap();
    assert!(claim.move_to(State::Running).is_err());
    assert_eq!(service.store.sandboxes().unwrap()[0].state, State::Creating);
}

fn calls() -> impl Strategy<Value = Vec<(Call, Trouble)>> {
    let call = prop_oneof![
        Just(Call::Run),
        Just(Call::Abandon),
        Just(Call::Reconcile),
        (0..3usize).prop_map(Call::Resize)
    ];
    let trouble = prop_oneof![
        1 => Just(Trouble::None),
        5 => (0..16usize).prop_map(Trouble::KillAfter),
        1 => Just(Trouble::RebootFirst),
        1 => Just(Trouble::BackendDown),
        1 => Just(Trouble::DiskFull),
    ];
    prop::collection::vec((call, trouble), 1..10)
}

proptest! {
    #![proptest_config(sandcast_core::seeded!(100))]

    #[test]
    fn any_calls_with_any_trouble_lose_and_leave_nothing(calls in calls()) {
        let machine = Machine::new();
        for (number, (call, trouble)) in calls.iter().enumerate() {
            machine.call(call, *trouble, &number.to_string());
            machine.check();
        }
        machine.check_after_recovery(calls.len());
    }
}

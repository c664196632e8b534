//! What every back end must do, run on the fake and on Docker by both of its ways. `engines.rs` runs it on Podman.

use std::time::Duration;

use sandcast_core::host::Home;
use sandcast_core::oci::Digest;
use sandcast_guest::protocol::{Config, Exit, MAIN, Output, Phase, Role, Spawn};
use sandcast_images::engine::Engine;
use xtask::backend::fake::Fake;
use xtask::backend::{Backend, Docker, Error, Guest, Launch, Process};
use xtask::sandbox::{Conditions, Spec, Variables};

use crate::support::images::busybox;
use crate::support::{Run, World};

crate::tests! {
    the_fake "",
    the_engine_of_the_environment "docker busybox",
    docker_through_its_streams "docker busybox",
}

fn the_fake() {
    suite(&Fake::default(), &Digest::of(""), None);
}

fn the_engine_of_the_environment() {
    let world = World::new();
    let home = Home::at(&world.outside("home"));
    let engine = Engine::new(&home);
    suite(&Docker::new(&engine, &home).unwrap(), &engine.image(busybox()).unwrap().id, None);
}

fn docker_through_its_streams() {
    let mut world = World::new();
    world.set("SANDCAST_RELAY", "streams");
    run_suite_in(&world);
}

/// Runs the suite in another process, which has the world's variables.
pub fn run_suite_in(world: &World) {
    let program = std::env::current_exe().unwrap();
    let command = world.command(program.to_str().unwrap(), "--exact backends::the_engine_of_the_environment");
    Run::of(&command).exits(0).prints("1 passed");
}

pub fn suite(backend: &dyn Backend, image: &Digest, place: Option<&str>) {
    let cases: [fn(&dyn Backend, &str, Guest); 5] = [
        a_command_gives_its_exit,
        a_command_outlives_its_connection,
        the_guest_enforces_the_time_limit,
        files_and_config_outlive_a_stop,
        what_is_gone_stays_gone,
    ];
    for case in cases {
        let name = format!("sandcast-{}", sandcast_core::host::unique_id());
        let spec = Spec::new(Conditions::defaults(), &Variables::new()).unwrap();
        let lock = tempfile::tempfile().unwrap();
        let launch =
            Launch { name: &name, run: "suite", image, place, spec: &spec, mounts: &[], lock: Some(&lock) };
        let guest = backend.start(&launch).unwrap();
        assert_eq!(guest.status().unwrap().phase, Phase::Waiting);
        guest.configure(config()).unwrap();

        case(backend, &name, guest);

        backend.remove(&name).unwrap();
        assert!(!backend.exists(&name).unwrap());
    }
}

fn config() -> Config {
    Config { secrets: vec![("TOKEN".into(), "value".into())], ..Config::default() }
}

fn start(guest: &Guest, command: &[&str], timeout: Option<Duration>) -> Process {
    let command = command.iter().map(|word| word.to_string()).collect();
    guest.spawn(Spawn { role: Role::Main, command, timeout, ..Spawn::default() }).unwrap()
}

fn exit_of(mut process: Process) -> Exit {
    match process.outputs.next(None).unwrap() {
        Some(Output::Exit(exit)) => exit,
        other => panic!("{other:?}"),
    }
}

fn a_command_gives_its_exit(backend: &dyn Backend, name: &str, guest: Guest) {
    let exit = exit_of(start(&guest, &["sh", "-c", "exit 7"], None));
    assert_eq!(exit, Exit { code: 7, timed_out: false });
    assert_eq!(backend.restart(name).unwrap().status().unwrap().phase, Phase::Finished(Some(exit)));
}

fn a_command_outlives_its_connection(backend: &dyn Backend, name: &str, guest: Guest) {
    drop(start(&guest, &["sleep", "600"], None));
    drop(guest);
    let guest = backend.connect(name).unwrap();
    assert_eq!(guest.status().unwrap().phase, Phase::Running);
    let attached = guest.attach(MAIN).unwrap();
    backend.connect(name).unwrap().terminate(Duration::from_secs(60)).unwrap();
    assert_eq!(exit_of(attached), Exit { code: 143, timed_out: false });
}

fn the_guest_enforces_the_time_limit(_: &dyn Backend, _: &str, guest: Guest) {
    assert!(exit_of(start(&guest, &["sleep", "600"], Some(Duration::from_millis(200)))).timed_out);
}

fn files_and_config_outlive_a_stop(backend: &dyn Backend, name: &str, guest: Guest) {
    guest.write_file("/file", b"work").unwrap();
    let _running = start(&guest, &["sleep", "600"], None);
    backend.stop(name).unwrap();
    backend.stop(name).unwrap();
    assert!(matches!(backend.connect(name), Err(Error::NotRunning)));
    assert!(backend.exists(name).unwrap());

    let guest = backend.restart(name).unwrap();

    assert!(matches!(guest.status().unwrap().phase, Phase::Finished(_)));
    assert!(
        guest.spawn(Spawn { role: Role::Main, command: vec!["true".into()], ..Spawn::default() }).is_err()
    );
    assert_eq!(guest.config().unwrap(), Some(config()));
    assert_eq!(guest.read_file("/file").unwrap(), Some(b"work".to_vec()));
    assert_eq!(guest.read_file("/other").unwrap(), None);
}

fn what_is_gone_stays_gone(backend: &dyn Backend, name: &str, guest: Guest) {
    backend.remove(name).unwrap();
    backend.stop(name).unwrap();
    crate::support::servers::wait_until("its guest has ended", || guest.status().is_err());
    assert!(matches!(backend.connect(name), Err(Error::NotRunning)));
    assert!(matches!(backend.restart(name), Err(Error::Gone)));
}

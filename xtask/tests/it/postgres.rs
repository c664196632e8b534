//! The store in a real PostgreSQL: the tests of the store in SQLite, and what only a server has.

use crate::support::images::busybox;
use crate::support::postgres::{FOR_EVERY_WORLD, PASSWORD, Postgres, new_database};
use crate::support::servers::certificates;
use crate::support::{Run, World, own_tests};

crate::tests! {
    it_passes_what_sqlite_passes "postgresql docker busybox git openssl python3 curl harnesses docker-registry crane",
    tls_is_verified_and_the_password_never_shown "postgresql openssl",
    export_and_add_move_a_store_into_it "postgresql openssl docker busybox",
}

/// Between them they use every table, and every kind of lock.
const SUITE: [&str; 13] = [
    "records::many_writers_lose_nothing",
    "records::adding_again_changes_only_an_ending",
    "records::what_is_no_run_is_refused",
    "records::an_answer_says_when_it_is_not_whole",
    "reuse::a_commit_voids_no_pool_and_no_prepared_start",
    "lifecycle::one_id_goes_to_one_detached_run",
    "lifecycle::a_task_waits_for_the_save_that_another_call_finishes",
    "lifecycle::events_are_written_as_they_happen",
    "sandboxes::it_is_paused_resumed_forked_and_removed",
    "sandboxes::its_command_is_recorded_with_secrets_masked",
    "sandboxes::it_has_an_owner_an_expiry_and_hooks",
    "saves::a_prepared_start_follows_its_workspace",
    "serving::a_killed_server_loses_nothing",
];

fn start(world: &World) -> Postgres {
    world.sh(&certificates("IP:127.0.0.1"));
    Postgres::start("127.0.0.1", &world.path(""))
}

fn it_passes_what_sqlite_passes() {
    let postgres = start(&World::new());
    let suite = own_tests(&[], &SUITE).env(FOR_EVERY_WORLD, &postgres.url);
    Run::of(&suite).exits(0).prints(&format!("{} passed", SUITE.len()));
}

fn tls_is_verified_and_the_password_never_shown() {
    let mut world = World::new();
    let postgres = start(&world);
    let url = new_database(&postgres.url);
    let verified = format!("{url}sslmode=verify-full&sslrootcert=ca.crt");
    let cases = [
        (verified.clone(), 0, ""),
        (format!("{url}sslmode=require"), 3, "certificate"),
        (verified.replace("127.0.0.1", "localhost"), 3, "certificate"),
        (verified.replace(PASSWORD, &format!("{PASSWORD}x")), 3, "password authentication failed"),
        (format!("{url}sslmode={PASSWORD}"), 2, "sslmode"),
        (format!("{url}{PASSWORD}=1"), 2, "SANDCAST_STORE"),
        (url.replace("postgres://", "mysql://"), 2, "SANDCAST_STORE"),
    ];
    for (url, code, words) in cases {
        world.set("SANDCAST_STORE", &url);
        let ran = world.run("records list").exits(code).tells(words);
        assert!(
            !ran.stderr.contains(PASSWORD) && !world.run("records --help").stdout.contains(PASSWORD),
            "{ran:?}"
        );
    }

    world.set("SANDCAST_STORE", &verified);
    world.sh("psql \"$SANDCAST_STORE\" -c 'UPDATE sandcast_version SET version = 99'");
    world.run("records list").exits(2).tells("a newer sandcast wrote it");
    postgres.stop();
    world.run("records list").exits(3).tells("the database of SANDCAST_STORE failed");
}

fn export_and_add_move_a_store_into_it() {
    let mut world = World::new();
    let postgres = start(&world);
    world.run(&format!("run {} --id first -- true", busybox())).exits(0);
    let exported = world.run("records export").exits(0).stdout;
    world.write("runs.jsonl", &exported);

    world.set("SANDCAST_STORE", &new_database(&postgres.url));
    assert_eq!(world.run("records export").exits(0).stdout, "");
    world.run("records add runs.jsonl").exits(0).prints("first");

    world.run("replay first -- echo again").exits(0).prints("again");
    world.run("records list --json").exits(0).prints(r#""id": "first""#);
}

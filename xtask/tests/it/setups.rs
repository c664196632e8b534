//! A class's set-up runs once, and its services start with every sandbox and run.

use serde_json::json;

use crate::support::images::{self, busybox, debian};
use crate::support::servers::Origin;
use crate::support::{World, run_in};

crate::tests! {
    postgresql_is_seeded_once_and_ready_everywhere "docker apt-get",
    a_setup_is_made_again_only_for_a_reason "docker busybox git",
    a_setup_has_its_own_hosts_and_no_secret "docker busybox python3 openssl",
    what_fails_shows_its_output "docker busybox",
}

fn with_settings(world: &World, image: &str, settings: &str) {
    world.render("demo", &json!({ "from": image }));
    world.write("deploy/images.toml", format!("[classes.demo.run]\n{settings}\n"));
}

fn postgresql_is_seeded_once_and_ready_everywhere() {
    let world = World::new();
    let dockerfile = format!(
        "FROM {}\n{}ENV PATH=/usr/lib/postgresql/15/bin:/usr/bin",
        debian(),
        images::apt_step("postgresql")
    );
    let image = images::build("sandcast-test/postgresql:15", &dockerfile, &world.path("").to_string_lossy());
    let settings = r#"
        setup = "initdb -D /tmp/db && echo 'CREATE TABLE seeds AS SELECT 1 AS seed' | postgres --single -D /tmp/db postgres"
        services = [{ name = "db", run = "rm -f /tmp/db/postmaster.pid /run/postgresql/.s.*; exec postgres -D /tmp/db", ready = "pg_isready" }]"#;
    with_settings(&world, image, settings);
    let add = "psql -qAtc 'INSERT INTO seeds VALUES (2)' -c 'SELECT count(*) FROM seeds'";
    assert_eq!(world.run(&run_in("demo", "--user postgres", add)).exits(0).tells("Setting up").stdout, "2\n");
    let created = world.run("sandbox create demo --name box --user postgres").exits(0);
    assert!(!created.stderr.contains("Setting up"), "{}", created.stderr);
    assert_eq!(world.exec("box", add), "2");
    world.run("sandbox fork box --name twin").exits(0);
    world.run("sandbox pause box").exits(0);
    assert_eq!([world.exec("box", add), world.exec("twin", add)], ["3", "3"]);
    world.sh(&format!("docker kill {}", world.containers().replace('\n', " ")));
    assert_eq!(world.exec("box", add), "4");
}

fn a_setup_is_made_again_only_for_a_reason() {
    let world = World::new();
    world.sh("mkdir app && echo a==1 > app/requirements.txt && echo old > app/old");
    with_settings(&world, busybox(), "setup = 'mkdir made && cat /proc/sys/kernel/random/uuid > made/id'");
    let id = || world.run(&run_in("demo", "--workspace app", "cat made/id")).exits(0).stdout;
    let first = id();
    world.sh("mv app/old app/new");
    assert_eq!(
        world.run(&run_in("demo", "--workspace app", "ls; cat made/id")).stdout,
        format!("made\nnew\nrequirements.txt\n{first}")
    );

    let of_another_user = world.run(&run_in("demo", "--workspace app --user app", "cat made/id")).exits(0);
    assert_ne!(of_another_user.stdout, first);

    world.run("pool demo --workspace app --size 1").exits(0);
    let pooled = world.containers();
    assert_eq!(world.run(&run_in("demo", "--workspace app", "hostname")).exits(0).stdout.trim(), pooled);
    world.run("pool demo --size 0").exits(0);

    world.write("app/requirements.txt", "a==2\n");
    let second = id();
    world.edit("deploy/images.toml", "setup", "maxAge = '1h'\nsetup");
    assert!(first != second && id() == second);
    world.edit("deploy/images.toml", "1h", "0s");
    assert_ne!(id(), second);
}

fn a_setup_has_its_own_hosts_and_no_secret() {
    let origin = Origin::start();
    let world = origin.caller();
    let [model, other] = ["model", "other"].map(|name| format!("{name}.test:{}", origin.plain));
    let setup = format!("test -z $MODEL_KEY && wget -qO /got http://{other}/ && ! wget -q http://{model}/");
    with_settings(
        &world,
        busybox(),
        &format!("secrets = ['MODEL_KEY@{model}']\nsetupAllow = ['{other}']\nsetup = '{setup}'"),
    );
    let script = format!("cat /got && wget -qO- http://{model}/ && ! wget -q http://{other}/");
    assert_eq!(world.run(&run_in("demo", Origin::ADDRESSES, &script)).exits(0).stdout, "hello\nhello\n");
}

fn what_fails_shows_its_output() {
    let world = World::new();
    with_settings(&world, busybox(), "setup = 'echo no such package; exit 9'");
    world
        .run("sandbox create demo --name box")
        .exits(1)
        .tells("no such package")
        .tells("the set-up exited with 9");
    with_settings(
        &world,
        busybox(),
        "services = [{ name = 'db', run = 'echo port in use; exit 2', ready = 'false' }]",
    );
    world.run("sandbox create demo --name box").exits(1).tells("`db` exited with 2").tells("port in use");
    world.run("run demo -- true").exits(125).tells("port in use");
    assert_eq!(world.run("sandbox list --json").json()["sandboxes"], json!([]));
    assert_eq!(world.containers(), "");
}

//! The commands on the pages in `docs/journeys`, as they stand there.

use crate::audit::{advisory, publish};
use crate::private::LOGIN;
use crate::support::images::debian;
use crate::support::packages::Mirror;
use crate::support::servers::{Origin, Registry, free_port};
use crate::support::{GIT, Run, SANDCAST, World, fetched, repository};

crate::tests! {
    a_days_work_with_codex "docker apt-get buildx git python3 openssl script",
    a_program_drives_a_sandbox "docker apt-get buildx python3 openssl harnesses",
    the_three_journeys "docker apt-get buildx git docker-registry python3",
    from_an_empty_folder_to_a_branch_and_a_release "docker apt-get buildx git python3 openssl docker-registry cosign mount-namespace soci containerd",
}

/// Each takes up what the one before left in the registry.
fn the_three_journeys() {
    let registry = Registry::start();
    let follow =
        |page: &str, world: &mut World| follow(page, world, &[("registry.example.com", &registry.host)]);
    let (index, mut maintainer) = (Mirror::private(LOGIN), World::new());
    for version in ["1.0", "1.1"] {
        index.wheel("acme_client", version, "");
    }
    index.files.sh("mv simple/acme_client simple/acme-client");
    maintainer
        .write("../pip.conf", format!("[global]\nindex-url = http://{LOGIN}@{}/simple\n", index.server.host));
    // The index is on loopback.
    let stand_ins =
        [("registry.example.com", &*registry.host), ("--build-secret", "--network host --build-secret")];
    let ran = self::follow("maintainer.md", &mut maintainer, &stand_ins)
        .prints("added   apt   jq")
        .prints("acme-sandbox:0.1.0");
    assert_eq!(ran.prints("1.0 -> 1.1").stdout.matches("not built").count(), 2);
    let mut operator = World::new();
    follow("operator.md", &mut operator).prints("overlay.json:").prints("the deploy may go ahead");
    operator.run("run sandbx --profile profile.toml -- true").exits(125).tells("did you mean `sandbox`?");
    operator.edit("profile.toml", "0.1.0", "0.3.0");
    operator.run("images --profile profile.toml").exits(3).tells("the newest there is 0.2.0");

    // Months later, on another machine: only the exported record and the registry are left.
    let mut auditor = World::new();
    auditor.write("runs.jsonl", operator.read("runs.jsonl"));
    operator.sh("docker rmi --force $(grep -o '\"imageId\":\"[^\"]*' runs.jsonl | cut -c12-)");
    follow("auditor.md", &mut auditor).prints("overlay.json:").tells("Pulling").prints("tree v");
    assert!(auditor.read("fix-42.cdx.json").contains("pkg:deb/debian/tree@"));
}

/// Runs a page's commands, on the stand-in base and with other words for those that name the outside world.
pub fn follow(page: &str, world: &mut World, stand_ins: &[(&str, &str)]) -> Run {
    // `.ci/install` names the program that it has installed.
    let program = std::env::var("SANDCAST_TEST_PROGRAM").unwrap_or(SANDCAST.into());
    world.write("../bin/sandcast", format!("#!/bin/sh\nexec '{program}' \"$@\"\n"));
    world.add_to_path("../bin");
    for name in ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"] {
        world.set(name, "test");
    }
    let page = fs_err::read_to_string(repository().join("docs/journeys").join(page)).unwrap();
    let script: String =
        page.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let script =
        stand_ins.iter().fold(script.replace("debian:12-slim", debian()), |script, (real, other)| {
            script.replace(real, other)
        });
    world.write("../page.sh", script);
    Run::of(&world.command("sh", "-ex ../page.sh")).exits(0)
}

/// The agent is the real Codex, from PyPI.
fn from_an_empty_folder_to_a_branch_and_a_release() {
    let origin = Origin::start();
    let (mut world, host) = (origin.caller(), format!("model.test:{}", origin.secure));
    world.sh("git init -q app && cd app && echo helo > README && git add -A && git -c user.name=sandcast -c user.email=test@localhost commit -qm first");
    let script = "sed -i s/helo/hello/ README; env > seen.txt; cat /proc/[0-9]*/environ /.sandcast/own/private/* >> seen.txt";
    origin.files.write("scripts/Fix the typo in README", script);
    let flags = format!("{} --branch", Origin::ADDRESSES);
    let ran = follow("unattended.md", &mut world, &[("model.example.com", &host), ("--branch", &flags)])
        .prints("+hello");
    assert!(origin.requests().contains("/v1/responses Bearer the-real-key"));
    world.write("../said", ran.stdout + &ran.stderr);
    world.sh("git -C app show fix-typo:seen.txt > ../seen && grep -a MODEL_KEY=sandcast-placeholder ../seen && ! grep -ra the-real-key ../seen ../said ../home/state");
    assert_eq!(world.read("app/README"), "helo\n");

    world.run("why agent python3").exits(0).prints("manifests/agent.toml:3: ");

    // The next page builds the image three times, and needs nothing of Codex but its version.
    world.edit("manifests/agent.toml", "pip = ", "# pip = ");
    world.edit(
        "manifests/agent.toml",
        "link = ",
        "mode = '0755'\ntext = \"#!/bin/sh\\ngit --version\"\n# link = ",
    );
    let registry = Registry::start();
    world.set("COSIGN_PASSWORD", "");
    world.set("SANDCAST_OSV_DB", "../db");
    publish(&world, "../db", &[advisory("DEB-1", "Debian:12", "git", "1:1")]);
    follow("signed.md", &mut world, &[("registry.example.com", &registry.host)])
        .prints("as soci")
        .tells("signatures were verified");
}

const SHOP_TEST: &str = r#"import os, unittest
import pg8000.native
from shop import total

class Total(unittest.TestCase):
    def test_it_is_the_sum_of_the_database(self):
        database = pg8000.native.Connection(os.environ["PGUSER"])
        database.run("CREATE TABLE IF NOT EXISTS prices AS SELECT generate_series(1, 3) AS price")
        self.assertEqual(total(database), 6)
"#;

/// Runs a command on a terminal, says yes, and closes the terminal once the agent has been refused a host.
const CLOSED_TERMINAL: &str = r#"#!/bin/bash
mkfifo ../keys
script --quiet --flush --command "${*@Q}" ../terminal < ../keys > /dev/null &
exec 3> ../keys
echo y >&3
until sandcast sandbox list 2> /dev/null | grep -q other.test; do
  kill -0 $! || { cat ../terminal; exit 1; }
  sleep 0.5
done
kill -KILL $!
"#;

fn a_days_work_with_codex() {
    let origin = Origin::start();
    let mut world = origin.caller();
    world.set("OPENAI_API_KEY", "the-real-key");
    world.set("OPENAI_BASE_URL", &format!("https://model.test:{}/v1", origin.secure));
    world.write("requirements.txt", "pg8000==1.31.2\n");
    world.write(
        "shop.py",
        "def total(database):\n    return database.run('SELECT max(price) FROM prices')[0][0]\n",
    );
    world.write("test_shop.py", SHOP_TEST);
    world.sh(&format!("git init -q && git add -A && {GIT} commit -qm first"));
    world.write("../bin/closed-terminal", CLOSED_TERMINAL);
    let docs = format!("other.test:{}", origin.plain);
    let mend = format!(
        "until curl --fail --silent http://{docs}/ > docs.txt; do sleep 0.2; done; ! python -m unittest &&
         sed -i s/max/sum/ shop.py && python -m unittest && git commit -qm 'Add up the prices' shop.py"
    );
    origin.files.write("scripts/fix the failing tests", mend);
    let address = "psql -Atc 'SELECT count(*) FROM prices' >> REVIEW && git commit -qam 'Address the review'";
    origin.files.write("scripts/address the review", address);

    let first = r#"sandcast agent codex "fix the failing tests""#;
    let on_terminal = format!("closed-terminal {first} --base {} {}", debian(), Origin::ADDRESSES);
    let ran = follow("agent.md", &mut world, &[(first, &on_terminal), ("docs.example.com", &docs)]);
    assert!(ran.stdout.contains("codex: Add up the prices"), "{ran:?}");
    assert!(!ran.stderr.contains("was refused"), "{}", ran.stderr);
    let subjects = world.sh("git log --format=%s sandcast/fix");
    assert_eq!(subjects.lines().count(), 5, "{subjects}");
    assert!(subjects.starts_with("Address the review\nReview the fix\n"), "{subjects}");
    assert_eq!(
        world.sh("git show sandcast/fix:REVIEW sandcast/fix:docs.txt"),
        "A total must never be negative.\n3\nhello"
    );
    assert_eq!(origin.files.read("prompts"), "fix the failing tests\naddress the review");
    assert!(origin.requests().contains("/v1/responses Bearer the-real-key"));
    assert!(world.read("../terminal").contains("hidden from the agent"));
    world.sh("! grep -ra the-real-key ../home ../terminal");
    assert_eq!(world.sh("git status --porcelain --ignored") + &world.containers(), "");
}

fn a_program_drives_a_sandbox() {
    let origin = Origin::start();
    let mut world = origin.caller();
    let python = format!("{} program.py", fetched("harnesses/e2b-2.68/bin/python").display());
    let listen = format!("127.0.0.1:{} {}", free_port(), Origin::ADDRESSES);
    let host = format!("model.test:{}", origin.secure);
    let ran = follow(
        "harness.md",
        &mut world,
        &[("model.example.com", &host), ("127.0.0.1:3000", &listen), ("python3 program.py", &python)],
    );
    let file = r#""kind":"file","action":"write","path":"/home/user/answer.py""#;
    ran.prints("42\n\nhello")
        .prints(file)
        .prints("python3 answer.py")
        .prints(r#""host":"model.test""#)
        .prints("Python 3.11");
    assert_eq!(origin.requests(), "/ Bearer the-real-key");
    assert_eq!(world.containers(), "");
}

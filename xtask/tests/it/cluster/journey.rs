//! `docs/journeys/cluster.md`, and then what its two servers survive.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Value, json};

use crate::journeys::follow;
use crate::support::cluster::{self, NODE, Namespace, pods};
use crate::support::postgres::{PASSWORD, Postgres, new_database};
use crate::support::servers::{Origin, wait_until};
use crate::support::{Run, SANDCAST, World, fetched, text};

pub fn from_a_release_to_two_servers() {
    let (origin, postgres) = (Origin::on("0.0.0.0"), cluster::postgres());
    let mut world = origin.caller();
    let namespace = Namespace::fenced(&mut world, "restricted");
    world.set("SANDCAST_STORE", &new_database(&postgres.url));
    let host = format!("model.test:{}", origin.secure);
    let program = std::env::var("SANDCAST_TEST_PROGRAM").unwrap_or(SANDCAST.into());
    // The servers must trust the test's authorities, and no name server knows the model's host.
    let trust = "cp $SSL_CERT_FILE ../secrets/files/ca.crt; echo SSL_CERT_FILE=/etc/sandcast/ca.crt >> ../secrets/env; kubectl create secret generic sandcast-env";
    let apply = format!(
        "sed 's/^\\( *\\)- --behind-proxy/&\\n\\1- --add-host=model.test:{NODE}/' deploy/server.yaml | kubectl apply -f -"
    );
    let python = fetched("harnesses/e2b-2.68/bin/python").display().to_string();
    let stand_ins = [
        ("cp \"$(command -v sandcast)\"", &*format!("strip {program} -o")),
        ("registry.example.com", &format!("{}/{}", cluster::registry(), namespace.name)),
        ("model.example.com", &host),
        ("kubectl create secret generic sandcast-env", trust),
        ("kubectl apply -f deploy/server.yaml", &apply),
        ("python3 program.py", &format!("{python} program.py")),
    ];

    follow("cluster.md", &mut world, &stand_ins).prints("its network policy holds").prints("hello\nhello\n");

    assert!(origin.requests().starts_with("/ Bearer the-real-key\n/ Bearer the-real-key"));
    world.sh(&format!("! kubectl get pods --output yaml | grep -e the-real-key -e {PASSWORD}"));
    let address = world.sh("kubectl get service sandcast --output 'jsonpath={.spec.clusterIP}'");
    for name in ["E2B_API_URL", "E2B_SANDBOX_URL"] {
        world.set(name, &format!("http://{address}"));
    }
    world.set("E2B_API_KEY", &world.sh("cut -d' ' -f2 ../secrets/files/keys"));
    let servers = Servers { world: &world, python };
    servers.wait_for_both();
    let id = servers.give_out_each_pod_once();
    servers.take_over_from_each_other(&id, &host);
    servers.go_on_without_the_database(&id, &postgres);
    world.sh("kubectl delete -f deploy/server.yaml --wait=false");
}

struct Servers<'a> {
    world: &'a World,
    python: String,
}

impl Servers<'_> {
    fn wait_for_both(&self) {
        self.world.sh("kubectl rollout status deployment/sandcast --timeout 2m");
    }

    fn script(&self, script: &str) -> duct::Expression {
        self.world.surround(duct::cmd!(&self.python, "-c", format!("from e2b import *\n{script}")))
    }

    fn sh(&self, id: &str, line: &str) -> duct::Expression {
        self.script(&format!(
            "print(Sandbox.connect('{id}', 600).commands.run({}).stdout, end='')",
            Value::from(line)
        ))
    }

    fn create(&self) -> (u16, Value) {
        let body = json!({ "templateID": "base", "timeout": 600 });
        let said = self.world.sh(&format!("curl -s -m 90 -w '\\n%{{http_code}}' -H \"X-API-KEY: $E2B_API_KEY\" -d '{body}' $E2B_API_URL/v2/sandboxes"));
        let (answer, status) = said.rsplit_once('\n').unwrap();
        (status.parse().unwrap(), serde_json::from_str(answer).unwrap())
    }

    /// Gives the id of one of the sandboxes.
    fn give_out_each_pod_once(&self) -> String {
        let made = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(|| self.create())).map(|thread| thread.join().unwrap())
        });
        let ids = made.map(|(status, answer)| {
            assert_eq!(status, 201, "{answer}");
            text(&answer["sandboxID"]).to_owned()
        });
        let pod_of =
            |id: &String| pods(self.world, &format!("sandcast.run={id}"))[0]["metadata"]["name"].to_string();
        assert_eq!(ids.iter().map(pod_of).collect::<HashSet<_>>().len(), ids.len());
        ids[0].clone()
    }

    /// Each server is killed in turn, so one of the two was the sandbox's.
    fn take_over_from_each_other(&self, id: &str, host: &str) {
        let ask = format!(
            "curl -sS --retry 40 --retry-delay 1 --retry-all-errors -m 1 https://{host}/ 2> /dev/null"
        );
        for server in pods(self.world, "sandcast.role=server") {
            self.world.sh(&format!(
                "kubectl delete pod {} --force --grace-period 0",
                text(&server["metadata"]["name"])
            ));
            wait_until("its proxy answers", || Run::of(&self.sh(id, &ask)).stdout == "hello\n");
            self.wait_for_both();
        }
    }

    fn go_on_without_the_database(&self, id: &str, postgres: &Postgres) {
        let command = self.sh(id, "touch begun; sleep 8; echo survived").stdout_capture().start().unwrap();
        wait_until("the command runs", || Run::of(&self.sh(id, "test -e begun")).code == 0);
        postgres.stop();
        assert_eq!(self.create().0, 503);
        assert_eq!(command.wait().unwrap().stdout, b"survived\n");

        postgres.resume();
        wait_until("a sandbox can be created again", || {
            std::thread::sleep(Duration::from_millis(300));
            self.create().0 == 201
        });
        Run::of(&self.sh(id, "ls")).exits(0).prints("begun");
    }
}

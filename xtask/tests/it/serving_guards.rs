//! What one client or one sandbox of `serve` cannot do to the server, to other owners, or to the sandbox's own guards.

use serde_json::json;

use crate::support::images::busybox;
use crate::support::serve::{KEY, OTHER_KEY, Served, with_user};
use crate::support::servers::{Origin, wait_until};
use crate::support::{World, text};

crate::tests! {
    a_pause_stops_a_process_whose_first_thread_has_ended "docker apt-get harnesses curl",
    a_command_starts_only_where_its_user_can_go "docker busybox harnesses curl",
    a_traffic_token_does_not_lead_out_of_the_sandbox "docker busybox harnesses python3 openssl curl",
    no_request_fills_the_servers_memory "docker busybox harnesses curl",
    one_sandbox_does_not_take_every_worker "docker busybox curl",
}

fn a_pause_stops_a_process_whose_first_thread_has_ended() {
    let world = World::new();
    let served = Served::start(&world, &format!("--template base={}", with_user()));
    let id = served.create(&json!({}));
    let program = "import ctypes, threading, time
threading.Thread(target=time.sleep, args=[600]).start()
ctypes.CDLL(None).pthread_exit(0)";
    let start = format!(
        "python3 -c '{program}' > /dev/null 2>&1 & until grep -q zombie /proc/$!/status; do sleep 0.1; done; echo $!"
    );
    let pid = served.sh(&id, &start);
    assert_eq!(served.call("POST", &format!("/sandboxes/{id}/pause"), &json!({})).0, 204);
    let states = world.sh(&format!(
        "docker exec {} sh -c 'grep -h State /proc/{pid}/task/*/status | sort'",
        world.containers()
    ));
    assert_eq!(states, "State:\tT (stopped)\nState:\tZ (zombie)");
}

fn a_command_starts_only_where_its_user_can_go() {
    let world = World::new();
    let served = Served::start(&world, &format!("--template base={}", busybox()));
    let id = served.create(&json!({}));
    served.sh(&id, "mkdir -p /closed/open && echo private > /closed/open/file && chmod 700 /closed");
    let script = format!(
        "try: print(Sandbox.connect('{id}').commands.run('cat file', user='app', cwd='/closed/open', shell=['sh', '-c']).stdout)
except CommandExitException as end: print(end.stderr)"
    );
    let said = served.python(&script);
    assert!(said.contains("/closed/open: Permission denied"), "{said}");
}

fn a_traffic_token_does_not_lead_out_of_the_sandbox() {
    let origin = Origin::start();
    let world = origin.caller();
    let port = origin.plain;
    let served = Served::start(&world, &format!("--template base={} --allow 127.0.0.1:{port}", busybox()));
    let made = served.call("POST", "/sandboxes", &json!({ "envVars": { "OWN": "a-clients-value" } })).1;
    let id = text(&made["sandboxID"]);
    let headers = format!(
        "-H 'e2b-sandbox-id: {id}' -H 'e2b-sandbox-port: {port}' -H 'Host: 127.0.0.1:{port}' -H 'e2b-traffic-access-token: {}'",
        text(&made["trafficAccessToken"])
    );
    assert_eq!(served.curl("/outside", &headers).0, 502);
    served.sh(id, &format!("wget -qO- http://127.0.0.1:{port}/inside; ! wget -q http://$OWN.test/"));
    assert_eq!(origin.requests(), "/inside -");

    served.call("DELETE", &format!("/sandboxes/{id}"), &json!({}));
    world.run(&format!("events {id}")).exits(0).prints(r#""host":"***.test""#);
    world.sh("! grep -ra a-clients-value ../home");
}

fn no_request_fills_the_servers_memory() {
    let world = World::new();
    let served = Served::start(&world, &format!("--template base={}", busybox()));
    let id = served.create(&json!({}));
    world.sh("head -c 40000000 /dev/zero > large");
    let upload = |body: &str| {
        served
            .curl(
                "/files?path=/tmp/large",
                &format!("-H 'X-API-KEY: {KEY}' -H 'e2b-sandbox-id: {id}' {body}"),
            )
            .0
    };
    assert_eq!(upload("-F file=@large"), 200);
    assert_eq!(upload("-H 'Content-Type: multipart/form-data; boundary=x' --data-binary @large"), 413);

    let script = format!(
        "run = lambda count: Sandbox.connect('{id}').commands.run(': ' + 'a' * 100_000, envs={{f'V{{n}}': 'a' * 6 for n in range(count)}}, shell=['sh', '-c'])
run(1000)
try: run(1001)
except InvalidArgumentException as refusal: print(refusal)"
    );
    assert!(served.python(&script).contains("at most 1000 variables"));
}

/// A hook holds up the pause of one sandbox, while more calls wait for it than there are workers.
fn one_sandbox_does_not_take_every_worker() {
    let world = World::new();
    let hook = "#!/bin/sh\ncd \"$(dirname \"$0\")\"; touch begun; until test -e go; do sleep 0.1; done\n";
    world.write("../home/hooks/pause", hook);
    world.sh("chmod +x ../home/hooks/pause");
    let served = Served::start(&world, &format!("--template base={}", busybox()));
    let id = served.create(&json!({}));
    let post = |action: &str| served.call("POST", &format!("/sandboxes/{id}/{action}"), &json!({})).0;
    std::thread::scope(|scope| {
        scope.spawn(|| post("pause"));
        wait_until("the pause is held up", || world.outside("home/hooks/begun").exists());
        let waiting = [(); 20].map(|()| scope.spawn(|| post("connect")));
        std::thread::sleep(std::time::Duration::from_secs(1));
        let of_other = served.curl("/v2/sandboxes", &format!("-H 'X-API-KEY: {OTHER_KEY}' -d '{{}}'")).0;
        let is_still_held = waiting.iter().all(|call| !call.is_finished());
        world.write("../home/hooks/go", "");
        assert_eq!((of_other, is_still_held), (201, true));
    });
}

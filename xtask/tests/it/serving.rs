//! `serve` keeps a sandbox's guards, lets in nobody else, and survives its own end.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::images::busybox;
use crate::support::serve::{KEY, OTHER_KEY, Served, with_user};
use crate::support::servers::{Origin, certificates, free_port, wait_until};
use crate::support::{Run, World, find, items, text};

crate::tests! {
    the_guards_hold_and_a_request_only_narrows_them "docker apt-get harnesses python3 openssl curl",
    nobody_else_gets_in "docker busybox curl",
    a_sandboxs_own_port_needs_its_token "docker busybox harnesses curl",
    limits_are_answered_at_once "docker busybox curl",
    a_slow_reader_holds_up_nobody "docker busybox harnesses curl",
    a_killed_server_loses_nothing "docker busybox harnesses python3 openssl curl",
    a_pause_that_cannot_save_is_an_event "docker busybox harnesses curl",
    deadlines_hold_with_no_server "docker busybox harnesses curl",
    term_drains_and_empties_the_pool "docker busybox harnesses curl",
    host_names_and_tls_need_no_deprecated_variable "docker busybox harnesses python3 openssl",
    with_no_file_one_key_is_made "docker busybox curl",
}

fn of_busybox<'a>(world: &'a World, flags: &str) -> Served<'a> {
    Served::start(world, &format!("--template base={} {flags}", busybox()))
}

fn rule(host: &str, value: &str) -> Value {
    json!({ host: [{ "transform": { "headers": { "Authorization": value } } }] })
}

fn the_guards_hold_and_a_request_only_narrows_them() {
    let origin = Origin::start();
    let world = origin.caller();
    let [model, other] = ["model", "other"].map(|name| format!("{name}.test:{}", origin.secure));
    let flags = format!(
        "--template base={} --secret MODEL_KEY@{model} --allow {other} --memory 256m {}",
        with_user(),
        Origin::ADDRESSES
    );
    let served = Served::start(&world, &flags);
    let both = format!(
        r#"for host in {model} {other}; do curl -fs -H "Authorization: $MODEL_KEY" https://$host/ || echo no; done"#
    );

    let id = served
        .create(&json!({ "envVars": { "OWN": "a-value-of-the-client" }, "allow_internet_access": true }));
    assert_eq!(
        served.sh(&id, &format!("alias curl='curl -k'\n{both} # a-value-of-the-client")),
        "hello\nhello"
    );
    assert!(origin.requests().starts_with("/ the-real-key\n/ sandcast-placeholder"));
    let path = format!("/sandboxes/{id}/network");
    assert_eq!(
        served
            .call(
                "PUT",
                &path,
                &json!({ "allowOut": ["other.test"], "rules": rule("other.test", "the-clients-key") })
            )
            .0,
        204
    );
    assert_eq!(served.sh(&id, &both), "no\nhello");
    assert_eq!(origin.requests(), "/ the-clients-key");
    assert_eq!(served.call("PUT", &path, &json!({ "allowOut": ["example.com"] })).0, 403);
    let closed = served.create(&json!({ "allow_internet_access": false }));
    assert_eq!(served.sh(&closed, &both), "no\nno");
    for (wider, status) in [
        (json!({ "memoryMB": 512 }), 403),
        (json!({ "envVars": { "MODEL_KEY": "mine" } }), 400),
        (json!({ "network": { "egressProxy": { "address": "127.0.0.1:1" } } }), 501),
        (
            json!({ "network": { "rules": { "other.test": [{ "transform": { "headers": { "Host": "model.test" } } }] } } }),
            400,
        ),
        (json!({ "templateID": busybox() }), 404),
    ] {
        assert_eq!(served.call("POST", "/v2/sandboxes", &wider).0, status, "{wider}");
    }

    assert_eq!(served.call("DELETE", &format!("/sandboxes/{id}"), &json!({})).0, 204);
    let events = world.events(&id);
    let kinds: Vec<&str> = events.iter().map(|event| text(&event["kind"])).collect();
    assert!(kinds.starts_with(&["exec", "connect"]) && kinds.ends_with(&["exit", "remove"]), "{kinds:?}");
    world.sh(&format!(
        "! grep -ra -e the-real-key -e the-clients-key -e a-value-of-the-client -e {KEY} ../home ../said-*"
    ));
    assert_eq!(world.run(&format!("replay {id} -- id -un")).exits(0).stdout, "user\n");

    let sudo = Served::start(&world, &format!("--template base={} --sudo", with_user()));
    assert_eq!(
        sudo.python("with Sandbox.create() as s: print(s.commands.run('id -u', user='root').stdout)"),
        "0"
    );
}

fn nobody_else_gets_in() {
    let world = World::new();
    let served = of_busybox(&world, "");
    let (_, made) = served.call("POST", "/sandboxes", &json!({}));
    let [id, token] = ["sandboxID", "envdAccessToken"].map(|key| text(&made[key]).to_owned());
    let second = served.call("POST", "/sandboxes", &json!({})).1;
    let status = |path: &str, arguments: &str| served.curl(path, arguments).0;
    for path in [
        "/v2/sandboxes",
        "/metrics",
        "/snapshots",
        "/v2/templates",
        "/files?path=/etc/passwd",
        "/health",
        "/none",
        "/uploads/a",
    ] {
        assert_eq!([status(path, ""), status(path, "-X PUT -H 'X-API-KEY: e2b_0a'")], [401; 2], "{path}");
    }
    let (code, health) = served.curl("/healthz", "");
    assert!(code == 200 && health.contains(busybox()), "{health}");
    assert!(
        served
            .curl("/metrics", &format!("-H 'Authorization: Bearer {KEY}'"))
            .1
            .contains("\nsandcast_sandboxes 2\n")
    );

    let other = format!("-H 'X-API-KEY: {OTHER_KEY}'");
    assert_eq!(served.curl("/v2/sandboxes", &other), (200, "[]".into()));
    for (method, action) in [
        ("GET", ""),
        ("DELETE", ""),
        ("POST", "/connect"),
        ("POST", "/pause"),
        ("POST", "/fork"),
        ("POST", "/snapshots"),
        ("PUT", "/network"),
        ("GET", "/metrics"),
    ] {
        assert_eq!(
            status(&format!("/sandboxes/{id}{action}"), &format!("-X {method} {other}")),
            404,
            "{method} {action}"
        );
    }
    let snapshot = served.call("POST", &format!("/sandboxes/{id}/snapshots"), &json!({})).1;
    assert_eq!(
        status("/v2/sandboxes", &format!("{other} -d '{}'", json!({ "templateID": snapshot["snapshotID"] }))),
        404
    );

    let inside = |credential: &str| status("/health", &format!("-H 'E2b-Sandbox-Id: {id}' {credential}"));
    let own = format!("-H 'X-Access-Token: {token}'");
    assert_eq!(
        [inside(&own), inside(&format!("-H 'X-API-KEY: {KEY}'")), inside(""), inside(&other)],
        [204, 204, 401, 502]
    );
    for wrong in [&second["envdAccessToken"], &made["trafficAccessToken"]] {
        assert_eq!(inside(&format!("-H 'X-Access-Token: {}'", text(wrong))), 401);
    }
    for page in ["-H 'Origin: https://page.test'", "-H 'Sec-Fetch-Site: cross-site'", "-H 'Host: page.test'"]
    {
        assert_eq!([inside(&format!("{own} {page}")), status("/healthz", page)], [403; 2], "{page}");
    }
    served.call("DELETE", &format!("/sandboxes/{id}"), &json!({}));
    assert_eq!(inside(&own), 502);

    let (code, refusal) = served.call("POST", "/v3/templates", &json!({ "name": "own" }));
    assert!(code == 403 && text(&refusal["message"]).contains("manifest"), "{refusal}");
    assert_eq!(
        served.call("GET", "/secrets", &json!({})),
        (501, json!({ "code": 501, "message": "sandcast does not serve the secrets API" }))
    );
    world
        .run(&format!("serve --template base={} --listen 0.0.0.0:0", busybox()))
        .exits(2)
        .tells("--behind-proxy");
}

fn a_sandboxs_own_port_needs_its_token() {
    let world = World::new();
    let served = of_busybox(&world, "");
    let made = served.call("POST", "/sandboxes", &json!({})).1;
    let id = text(&made["sandboxID"]);
    served.sh(id, r"mkdir -p /www/cgi-bin; printf '#!/bin/sh\necho; env' > /www/cgi-bin/env; chmod +x /www/cgi-bin/env; httpd -p 8000 -h /www");
    let token = text(&made["trafficAccessToken"]);
    let get = |port: u16, token: &str| {
        served.curl(
            "/cgi-bin/env?a=1",
            &format!("-H 'Host: {port}-{id}.localhost' -H 'e2b-traffic-access-token: {token}'"),
        )
    };
    let (status, seen) = get(8000, token);
    assert!(status == 200 && seen.contains("QUERY_STRING=a=1") && !seen.contains(token), "{seen}");
    assert_eq!(
        [get(8000, "wrong").0, get(8001, token).0, get(49999, token).0, get(49983, token).0],
        [401, 502, 501, 401]
    );
}

fn limits_are_answered_at_once() {
    let world = World::new();
    let served = of_busybox(&world, "--max-sandboxes 3");
    let create = format!(
        "curl -s -o /dev/null -w '%{{http_code}}\\n' -H 'X-API-KEY: {KEY}' -d '{{}}' {}/v2/sandboxes",
        served.url()
    );
    assert_eq!(
        world.sh(&format!("(for n in 1 2 3 4 5 6; do {create} & done; wait) | sort | xargs")),
        "201 201 201 429 429 429"
    );
    let listed = served.call("GET", "/v2/sandboxes", &json!({})).1;
    let pause = |index: usize, memory: bool| {
        served
            .call(
                "POST",
                &format!("/sandboxes/{}/pause", text(&listed[index]["sandboxID"])),
                &json!({ "memory": memory }),
            )
            .0
    };
    assert_eq!((pause(0, true), world.sh(&create)), (204, "429".into()));
    assert_eq!((pause(1, false), world.sh(&create)), (204, "201".into()));
    assert_eq!(
        served.call("POST", &format!("/sandboxes/{}/connect", text(&listed[1]["sandboxID"])), &json!({})).0,
        429
    );

    world.write("large", json!({ "metadata": { "a": "a".repeat(3_000_000) } }).to_string());
    world.write("medium", json!({ "metadata": { "a": "a".repeat(300_000) } }).to_string());
    world.write("deep", format!(r#"{{"mcp": {}"#, "[".repeat(100_000)));
    for (file, status) in [("large", 413), ("medium", 413), ("deep", 400)] {
        assert_eq!(
            served.curl("/v2/sandboxes", &format!("-H 'X-API-KEY: {KEY}' -d @{file}")).0,
            status,
            "{file}"
        );
    }
    let guesses = world.sh(&format!(
        "curl -s -o /dev/null -w '%{{http_code}}\\n' '{}/files?path=a&signature=[1-200]'",
        served.url()
    ));
    assert!(guesses.starts_with("401") && guesses.contains("429"), "{guesses}");
}

fn a_slow_reader_holds_up_nobody() {
    let world = World::new();
    let served = of_busybox(&world, "");
    let id = served.create(&json!({}));
    let message = json!({ "process": { "cmd": "sh", "args": ["-c", "echo $$ > /pid; while :; do head -c 1000000 /dev/zero; echo >> /megabytes; done"] } }).to_string();
    let mut stuck = std::net::TcpStream::connect(("127.0.0.1", served.port)).unwrap();
    let head = format!(
        "POST /process.Process/Start HTTP/1.1\r\nHost: localhost\r\nX-API-KEY: {KEY}\r\nE2b-Sandbox-Id: {id}\r\nContent-Length: {}\r\n\r\n",
        message.len() + 5
    );
    stuck
        .write_all(
            &[head.as_bytes(), &[0], &(message.len() as u32).to_be_bytes(), message.as_bytes()].concat(),
        )
        .unwrap();
    let written: usize = served.sh(&id, "sleep 2; wc -l < /megabytes").parse().unwrap();
    assert!(written < 30, "{written} MB were taken from a command that nobody reads");
    let script = format!(
        "s = Sandbox.connect('{id}')\nsize = 0\nfor out, _, _ in s.commands.connect(int(s.files.read('/pid'))):\n  size += len(out)\n  if size > 5e6: break\nprint('read on')"
    );
    assert_eq!(served.python(&script), "read on");
}

fn a_killed_server_loses_nothing() {
    let origin = Origin::start();
    let world = origin.caller();
    let flags =
        format!("--template base={} --allow other.test:{} {}", busybox(), origin.plain, Origin::ADDRESSES);
    let first = Served::start(&world, &flags);
    let wanted = json!({ "envVars": { "OWN": "kept" }, "network": { "rules": rule("other.test", "the-clients-key") } });
    let create = |served: &Served, body: &Value| {
        served.curl("/v2/sandboxes", &format!("-H 'X-API-KEY: {KEY}' -H 'Idempotency-Key: once' -d '{body}'"))
    };
    let made: Value = serde_json::from_str(&create(&first, &wanted).1).unwrap();
    let id = text(&made["sandboxID"]);
    let line = "until test -e /go; do sleep 0.1; done; echo late; sleep 1; exit 7";
    let pid = first.python(&format!("print(Sandbox.connect('{id}').commands.run('{line}', background=True, timeout=0, shell=['sh', '-c']).pid)"));
    let held = first.create(&json!({}));
    first.sh(&held, "echo kept > /kept");
    assert_eq!(first.call("POST", &format!("/sandboxes/{held}/pause"), &json!({})).0, 204);
    first.kill();

    world.sh(&format!("docker rm -f $(docker ps -q --filter label=sandcast.run={held}); docker exec $(docker ps -q --filter label=sandcast.run={id}) touch /go"));
    let second = Served::on(&world, first.port, &flags);
    let rejoin = format!(
        "try: Sandbox.connect('{id}').commands.connect({pid}).wait()\nexcept CommandExitException as end: print(end.exit_code, end.stdout)"
    );
    assert_eq!(second.python(&rejoin), "7 late");
    assert_eq!(
        second.sh(id, &format!("echo $OWN; wget -qO- http://other.test:{}/", origin.plain)),
        "kept\nhello"
    );
    assert_eq!(origin.requests(), "/ the-clients-key");
    assert_eq!(second.sh(&held, "cat /kept"), "kept");
    let resumes: Vec<Value> =
        world.events(&held).into_iter().filter(|event| event["kind"] == "resume").collect();
    assert_eq!(resumes[0]["keepsProcesses"], false);

    assert!(create(&second, &wanted).1.contains(id));
    assert_eq!(create(&second, &json!({})).0, 409);
    assert_eq!(world.containers().lines().count(), 2);
}

fn a_pause_that_cannot_save_is_an_event() {
    let mut world = World::new();
    world.set("TOKEN", "open-sesame-123");
    let served = of_busybox(&world, "--secret TOKEN");
    let id =
        served.create(&json!({ "timeout": 600, "autoPause": true, "envVars": { "OWN": "the-clients-key" } }));
    served.sh(&id, "echo $TOKEN > /leak-$OWN");

    served.call("POST", &format!("/sandboxes/{id}/timeout"), &json!({ "timeout": 1 }));

    wait_until("it has tried", || world.events(&id).iter().any(|event| event["kind"] == "saveFailed"));
    let events = json!(world.events(&id));
    let reason = text(&find(&events, "kind", "saveFailed")["reason"]);
    assert!(reason.contains("/leak-*** holds the value of `TOKEN`"), "{reason}");
    assert_eq!(served.call("GET", &format!("/sandboxes/{id}"), &json!({})).1["state"], "paused");
}

fn deadlines_hold_with_no_server() {
    let world = World::new();
    let first = of_busybox(&world, "");
    let brief = first.create(&json!({ "timeout": 1 }));
    wait_until("it is killed", || world.containers().is_empty());
    assert_eq!(first.call("GET", &format!("/sandboxes/{brief}"), &json!({})).0, 404);
    wait_until("its events say why", || world.events(&brief).iter().any(|event| event["timedOut"] == true));

    let lasting =
        first.create(&json!({ "timeout": 3, "autoPause": true, "autoResume": { "enabled": true } }));
    let ending = first.create(&json!({ "timeout": 3 }));
    first.sh(&lasting, "sleep 1000 > /dev/null 2>&1 &");
    std::thread::sleep(std::time::Duration::from_millis(300));
    first.kill();
    wait_until("its guest ends it", || {
        world.sh(&format!("docker ps -q --filter label=sandcast.run={ending}")).is_empty()
    });
    let state = format!(
        "docker exec $(docker ps -q --filter label=sandcast.run={lasting}) sh -c 'grep State /proc/$(pidof sleep)/status'"
    );
    wait_until("its guest holds it", || world.sh(&state).contains("stopped"));

    let second = of_busybox(&world, "");
    let listed = second.call("GET", "/v2/sandboxes", &json!({})).1;
    assert_eq!((items(&listed).len(), text(&listed[0]["state"])), (1, "paused"));
    assert_eq!(
        second.curl("/health", &format!("-H 'X-API-KEY: {KEY}' -H 'E2b-Sandbox-Id: {lasting}'")).0,
        204
    );
    assert!(world.sh(&state).contains("sleeping"));
}

fn term_drains_and_empties_the_pool() {
    let world = World::new();
    let served = of_busybox(&world, "--pool 1");
    let pooled = world.containers();
    let id = served.create(&json!({}));
    assert_eq!(served.sh(&id, "hostname"), pooled);
    wait_until("the pool is filled again", || world.containers().lines().count() == 2);
    std::thread::scope(|scope| {
        let slow = scope.spawn(|| served.sh(&id, "touch /begun; sleep 2; echo whole"));
        wait_until("it has begun", || world.run(&format!("exec {id} --owner a -- test -e /begun")).code == 0);
        served.signal("TERM");
        assert_eq!(slow.join().unwrap(), "whole");
    });
    assert_eq!(served.wait_for_end(), 0);
    assert_eq!(world.containers(), pooled);
}

/// No name under the domain is in the DNS, so the SDK goes through a proxy that sends everything to the server.
fn host_names_and_tls_need_no_deprecated_variable() {
    let mut world = World::new();
    world.sh(&certificates("DNS:*.sandboxes.test"));
    let (port, proxy) = (free_port(), free_port());
    crate::support::proxy::to_one_port(proxy, port);
    world.set("SSL_CERT_FILE", &world.path("ca.crt").to_string_lossy());
    let served = Served::on(
        &world,
        port,
        &format!(
            "--template base={} --domain sandboxes.test --tls-cert tls.crt --tls-key tls.key",
            busybox()
        ),
    );
    let script = "from e2b import *; import httpx
s = Sandbox.create()
s.files.write('/www/index.html', 'over TLS')
s.commands.run('httpd -p 8000 -h /www', shell=['sh', '-c'])
print(httpx.get(f'https://{s.get_host(8000)}/', headers={'e2b-traffic-access-token': s.traffic_access_token}).text)
print(httpx.get(s.download_url('/www/index.html')).text)";
    world.write("script.py", script);
    let unset = "-u E2B_API_URL -u E2B_SANDBOX_URL -u NO_PROXY -u no_proxy";
    let python = crate::support::fetched("harnesses/e2b-2.68/bin/python");
    let arguments = format!(
        "{unset} E2B_API_KEY={KEY} E2B_DOMAIN=sandboxes.test HTTPS_PROXY=http://127.0.0.1:{proxy} {} script.py",
        python.display()
    );
    assert_eq!(Run::of(&served.world.command("env", &arguments)).exits(0).stdout, "over TLS\nover TLS\n");
}

fn with_no_file_one_key_is_made() {
    let world = World::with_class(&json!({ "from": busybox() }));
    let port = free_port();
    let exports = || {
        world.kill_after(&format!("serve --listen 127.0.0.1:{port}"), "Serving base, demo");
        world.sh("grep -h ^export ../said-*")
    };
    let first = exports();
    assert!(
        first.contains(&format!("export E2B_SANDBOX_URL=http://127.0.0.1:{port}\n"))
            && first.contains("E2B_API_KEY=e2b_"),
        "{first}"
    );
    assert_eq!(exports(), first);
    assert_eq!(world.sh("stat -c %a ../home/state/serve.key ../home/state/records.sqlite"), "600\n600");
}

//! What works outside the proxy works inside it, or the run says why not.

use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::json;

use crate::runs::record;
use crate::support::images::{busybox, with_python};
use crate::support::servers::{Daemon, Origin, free_port};
use crate::support::{Run, World, fetched, find, items, repository, run_in};

crate::tests! {
    loopback_is_the_sandboxs_own_but_for_allowed_ports "docker apt-get node22 python3 openssl",
    a_key_in_the_query_is_replaced_and_masked_again "docker apt-get node22 python3 openssl",
    a_placeholder_keeps_a_well_known_prefix "docker apt-get node22 python3 openssl",
    http2_reaches_a_secrets_host "docker apt-get node22 python3 openssl",
    a_failed_handshake_is_recorded "docker apt-get node22 python3 openssl",
    a_client_that_knows_no_proxy_reaches_what_is_allowed "docker apt-get node22 python3 openssl",
    an_answer_that_closes_the_connection_arrives_whole "docker apt-get node22 python3 openssl",
    a_short_greeting_and_a_half_close_pass "docker busybox",
    a_request_for_https_never_takes_a_plain_connection "docker busybox python3 openssl",
}

fn run(world: &World, flags: &str, script: &str) -> Run {
    world.run(&run_in(with_python(), &format!("{} {flags}", Origin::ADDRESSES), script))
}

fn loopback_is_the_sandboxs_own_but_for_allowed_ports() {
    let origin = Origin::start();
    let plain = origin.plain;
    let script = format!(
        r#"cd /tmp; echo own > page; python3 -m http.server 9000 2> /dev/null >&2 &
        until curl -s 127.0.0.1:9000/page; do sleep 0.1; done; curl -s localhost:9000/page
        env -i /usr/bin/curl -s -H "Authorization: $MODEL_KEY" 127.0.0.1:{plain}/direct"#
    );
    let ran = run(&origin.caller(), &format!("--secret MODEL_KEY@127.0.0.1:{plain}"), &script).exits(0);
    assert_eq!(ran.stdout, "own\nown\nhello\n");
    assert_eq!(origin.requests(), "/direct the-real-key");
}

fn a_key_in_the_query_is_replaced_and_masked_again() {
    let origin = Origin::start();
    let mut world = origin.caller();
    world.set("MODEL_KEY", "real/key+1");
    let host = format!("model.test:{}", origin.secure);
    let script = format!(
        r#"curl -siL "https://{host}/moved?a=1&key=$MODEL_KEY"
        curl -s "https://{host}/a?api_key=$MODEL_KEY&access_token=$MODEL_KEY" "https://{host}/$MODEL_KEY?q=$MODEL_KEY&key=x$MODEL_KEY"
        echo $MODEL_KEY"#
    );

    let ran = run(&world, &format!("--secret MODEL_KEY@{host}"), &script).exits(0);

    let placeholder = ran.stdout.lines().last().unwrap().to_owned();
    assert!(!ran.stdout.contains("real"), "{}", ran.stdout);
    ran.prints(&format!("you asked for /echo?a=1&key={placeholder}\n"));
    assert_eq!(
        origin.requests().replace("real%2Fkey%2B1", "KEY").replace(&placeholder, "P"),
        "/moved?a=1&key=KEY -\n/echo?a=1&key=KEY -\n/a?api_key=KEY&access_token=KEY -\n/P?q=P&key=xP -"
    );

    // In a part of an answer, or a compressed one, the key could not be found.
    let script = format!(r#"curl -s --compressed --range 0-9 "https://{host}/headers?key=$MODEL_KEY""#);
    let sent =
        run(&world, &format!("--secret MODEL_KEY@{host}"), &script).prints("accept-encoding: identity");
    assert!(!sent.stdout.contains("range"), "{}", sent.stdout);
}

fn a_placeholder_keeps_a_well_known_prefix() {
    let origin = Origin::start();
    let host = format!("model.test:{}", origin.secure);
    for (key, prefix) in
        [("github_pat_abc123", "github_pat_"), ("sk-ant-oat01-abc123", "sk-ant-oat01-"), ("abc123", "")]
    {
        let mut world = origin.caller();
        world.set("MODEL_KEY", key);
        // A task's saved settings may hold the placeholder of an earlier release, which had no prefix.
        let script = format!(
            r#"echo $MODEL_KEY; for key in $MODEL_KEY sandcast${{MODEL_KEY#*sandcast}}; do curl -s -H "Authorization: $key" https://{host}/; done"#
        );
        let ran = run(&world, &format!("--secret MODEL_KEY@{host}"), &script).exits(0);
        assert!(ran.stdout.starts_with(&format!("{prefix}sandcast-placeholder-")), "{}", ran.stdout);
        assert_eq!(origin.requests(), format!("/ {key}\n/ {key}"));
    }
}

/// Node's client knows no proxy and offers only HTTP/2, as gRPC's do.
fn http2_reaches_a_secrets_host() {
    let origin = Origin::start();
    let [secure, plain] = [free_port(), free_port()];
    let program = repository().join("xtask/tests/data/http2.js");
    let server = duct::cmd!(fetched("node/bin/node"), program, secure.to_string(), plain.to_string());
    let _server = Daemon::listening(&server.dir(origin.files.path("")), plain);
    let client = r#"const session = require("http2").connect(process.argv[1]);
        const call = session.request({ ":method": "POST", authorization: "Bearer " + process.env.MODEL_KEY, te: "trailers" });
        call.write("both ");
        call.once("data", () => call.end("ways "));
        call.on("data", (data) => process.stdout.write(data));
        call.on("trailers", (trailers) => console.log(trailers["grpc-status"]));
        call.on("close", () => session.close());"#;
    let script = format!(
        r#"node -e '{client}' https://model.test:{secure}; node -e '{client}' http://model.test:{plain}
        curl -s -w '%{{http_version}}\n' -H "Authorization: Bearer $MODEL_KEY" https://model.test:{secure}
        curl -s -H 'Host: other.test' https://model.test:{secure}"#
    );
    let flags = format!("--secret MODEL_KEY@model.test:{secure} --secret MODEL_KEY@model.test:{plain}");

    let ran = run(&origin.caller(), &flags, &script).exits(0).prints("names another host");

    assert!(ran.stdout.starts_with("known both ways 0\nknown both ways 0\nknown 2\n"), "{}", ran.stdout);
}

fn a_failed_handshake_is_recorded() {
    let origin = Origin::start();
    let host = format!("model.test:{}", origin.secure);
    let mut world = origin.caller();
    run(
        &world,
        &format!("--id client --secret MODEL_KEY@{host}"),
        &format!("env -u SSL_CERT_FILE -u CURL_CA_BUNDLE curl https://{host}"),
    )
    .exits(60);
    world.set("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt");
    run(&world, &format!("--id host --secret MODEL_KEY@{host}"), &format!("curl https://{host}"))
        .prints("invalid peer certificate");
    for id in ["client", "host"] {
        assert!(record(&world, id)["connections"][0]["failedHandshakes"].as_u64() > Some(0));
        assert_eq!(find(&world.events(id).into(), "kind", "handshakeFailed")["with"], id);
    }
}

fn a_client_that_knows_no_proxy_reaches_what_is_allowed() {
    for way in ["socket", "streams"] {
        let origin = Origin::start();
        let Origin { secure, plain, .. } = origin;
        let mut world = origin.caller();
        world.set("SANDCAST_RELAY", way);
        let script = format!(
            r#"curl="env -i /usr/bin/curl -sk"; $curl http://model.test:{plain}/a; $curl https://MODEL.test:{secure}/b
            $curl http://model.test:1/ || echo closed; $curl http://leak.example/ || echo unknown
            $curl -H 'Host: other.example' http://model.test:{plain}/; getent hosts $(hostname) > /dev/null && echo own
            echo $YARN_HTTPS_PROXY"#
        );

        let ran =
            run(&world, &format!("--id one --allow '*.test:{plain}' --allow model.test:{secure}"), &script)
                .exits(0);

        let refusal = format!("sandcast: the connection is to model.test:{plain}, but names another host");
        assert_eq!(
            ran.stdout,
            format!("hello\nhello\nclosed\nunknown\n{refusal}\nown\nhttp://127.0.0.1:61080\n")
        );
        ran.tells("add: --allow leak.example\n");
        let record = record(&world, "one");
        let refused = find(&record["connections"], "host", "leak.example");
        assert_eq!(json!([refused["port"], refused["allowed"]]), json!([0, false]));
        assert_eq!(items(&record["connections"]).iter().filter(|line| line["allowed"] == true).count(), 2);
    }
}

fn an_answer_that_closes_the_connection_arrives_whole() {
    let origin = Origin::start();
    let host = format!("model.test:{}", origin.plain);
    let script = format!(
        "cd /tmp; head -c 300000 /dev/urandom > sent
        for try in $(seq 20); do curl -s -H 'Connection: close' --data-binary @sent {host} | cmp - sent || exit 1; done"
    );
    run(&origin.caller(), &format!("--allow {host}"), &script).exits(0);
}

fn a_short_greeting_and_a_half_close_pass() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let world = World::new();
    let flags = format!("--allow db.test:{port} --add-host db.test:127.0.0.1");
    // The first client waits for an answer before it says more, and the second has closed its half by then.
    let script = format!("(printf hello; sleep 2) | nc db.test {port}; printf hello | nc db.test {port}");
    let serving = std::thread::spawn(move || {
        let (mut waiting, _) = listener.accept().unwrap();
        waiting.read_exact(&mut [0; 5]).unwrap();
        let timer_kind =
            format!("awk '$3 ~ /:{port:04X}$/ && $4 == \"01\" {{ print substr($6, 1, 2) }}' /proc/net/tcp");
        let timers = World::new().sh(&timer_kind);
        waiting.write_all(b"first ").unwrap();
        drop(waiting);
        let (mut closed, _) = listener.accept().unwrap();
        let said = std::io::read_to_string(&closed).unwrap();
        closed.write_all(said.to_uppercase().as_bytes()).unwrap();
        timers
    });

    let ran = world.run(&run_in(busybox(), &flags, &script));

    assert_eq!(ran.exits(0).stdout, "first HELLO");
    assert_eq!(serving.join().unwrap(), "02", "the outward connection has no keep-alive timer");
}

/// The plain port answers no handshake, so the second request can arrive only on the first one's connection.
fn a_request_for_https_never_takes_a_plain_connection() {
    let origin = Origin::start();
    let host = format!("model.test:{}", origin.plain);
    let script = format!(
        r#"ask() {{ printf 'GET %s://{host}/%s HTTP/1.1\r\nHost: {host}\r\nConnection: %s\r\n\r\n' $1 $1 $2; }}
        {{ ask http keep-alive; ask https close; }} | nc 127.0.0.1 ${{http_proxy##*:}}"#
    );
    let flags = format!("--allow {host} {}", Origin::ADDRESSES);
    origin.caller().run(&run_in(busybox(), &flags, &script)).prints("hello").prints("HTTP/1.1 502");
    assert_eq!(origin.requests(), "/http -");
}

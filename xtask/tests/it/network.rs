//! `--allow` and `--secret NAME@HOST`, against servers on loopback, by each of the two ways out of a container.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use base64::prelude::*;

use crate::guards::INSPECT;
use crate::support::images::with_python;
use crate::support::servers::{Origin, wait_until};
use crate::support::{Run, SANDCAST, World, fetched, find, items, text};

crate::tests! {
    only_what_is_allowed_is_reached "docker apt-get node22 python3 openssl",
    a_key_goes_only_to_its_host "docker apt-get node22 python3 openssl",
    the_callers_own_proxy_is_used "docker apt-get node22 python3 openssl",
    a_run_has_no_network_once_sandcast_is_killed "docker apt-get node22 python3 openssl",
    tools_need_no_set_up "docker apt-get node22 python3 openssl clients",
}

fn run(world: &World, flags: &str, script: &str) -> Run {
    world.run(&format!(
        "run {} {} {flags} -- bash -c {}",
        with_python(),
        Origin::ADDRESSES,
        shlex::try_quote(script).unwrap()
    ))
}

fn only_what_is_allowed_is_reached() {
    for way in ["socket", "streams"] {
        let origin = Origin::start();
        let (mut world, Origin { secure, plain, .. }) = (origin.caller(), &origin);
        world.set("SANDCAST_RELAY", way);
        let script = format!(
            "ls /sys/class/net
            curl -s http://model.test:{plain}/private-path; curl -sk https://model.test:{secure}/tunnelled
            curl -s http://other.test:{plain}/; curl -s http://model.test/; curl -s --noproxy '' http://localhost:{plain}/
            curl -s -H 'Host: other.test' http://model.test:{plain}/; curl -sp -H 'Host: other.test' http://model.test:{plain}/
            curl -sk --connect-to other.test:{secure}:model.test:{secure} https://other.test:{secure}/ || echo no TLS
            head -c 3000000 /dev/urandom > /tmp/sent; curl -s --data-binary @/tmp/sent http://model.test:{plain}/back | cmp - /tmp/sent
            curl -s --parallel --parallel-immediate --parallel-max 200 $(yes http://model.test:{plain}/together | head -200) 2> /dev/null | wc -c"
        );
        let ran = run(
            &world,
            &format!(
                "--id one --allow model.test:{plain} --allow model.test:{secure} --allow localhost:{plain}"
            ),
            &script,
        );
        let ran = ran
            .exits(0)
            .tells("add: --add-host localhost:")
            .tells(&format!("--allow model.test --allow other.test:{plain}"));
        let lines: Vec<&str> = ran.stdout.lines().collect();
        let expected = [
            "lo",
            "hello",
            "hello",
            "would need --allow other.test:",
            "model.test:80 is not allowed",
            "private address",
            "another host",
            "another host",
            "no TLS",
            "60000000",
        ];
        assert!(
            lines.len() == expected.len()
                && lines.iter().zip(expected).all(|(line, words)| line.contains(words)),
            "{way}: {lines:#?}"
        );
        assert_eq!(
            origin.requests().replace("/together -\n", "").replace("\n/together -", ""),
            "/private-path -\n/tunnelled -\n/back -"
        );

        let record = crate::runs::record(&world, "one");
        let reached = items(&record["connections"])
            .iter()
            .find(|line| line["port"] == *plain && line["allowed"] == true)
            .unwrap();
        assert!(
            reached["host"] == "model.test"
                && reached["connections"].as_u64() > Some(200)
                && reached["receivedBytes"].as_u64() > Some(63_000_000),
            "{reached}"
        );
        assert_eq!(find(&record["connections"], "host", "other.test")["allowed"], false);
        assert!(!record["connections"].to_string().contains("private-path"));
    }
}

fn a_key_goes_only_to_its_host() {
    let origin = Origin::start();
    let (mut world, Origin { secure, plain, .. }) = (origin.caller(), &origin);
    world.write("app/file", "");
    world.before_engine(INSPECT);
    let flags = format!(
        "--secret MODEL_KEY@model.test:{secure} --allow other.test:{secure} --allow model.test:{plain}"
    );
    run(&world, "--secret MODEL_KEY@model.test", &format!("curl -s -u $MODEL_KEY: http://model.test:{plain}; curl -s https://model.test:{secure}; curl -s http://model.test:9"))
        .tells(&format!("add: --allow model.test:{secure} --allow model.test:9 --secret MODEL_KEY@model.test:{plain}\n"));
    let script = format!(
        r#"key="Authorization: Bearer $MODEL_KEY"; model=https://model.test:{secure}
        curl -s -H "$key" $model/bearer $model/again; curl -s -u "me:$MODEL_KEY" $model/basic
        curl -sk -H "$key" https://other.test:{secure}/other; curl -s -H "$key" http://model.test:{plain}/plain
        curl -s -X TRACE -H "$key" $model/trace; curl -s -H "$key" -H 'Host: other.test' $model/fronted
        curl -sN -m 2 $model/endless
        python3 -c 'if 1:
            import http.client, os
            client = http.client.HTTPSConnection("127.0.0.1", int(os.environ["HTTPS_PROXY"].split(":")[2]))
            client.set_tunnel("model.test", {secure})
            client.request("GET", "/socket", headers={{"Upgrade": "websocket", "Connection": "Upgrade"}})
            stream = client.sock.makefile("rb")
            while stream.readline().strip(): pass
            client.sock.send(b"both ways\n")
            print(stream.readline().decode().strip())'
        env | tee env.txt; cp -R /.sandcast/own own; cat /proc/[0-9]*/environ /proc/1/cmdline > first; true"#
    );
    let ran = run(&world, &format!("{flags} --id one --workspace app --task t --save"), &script).exits(0);
    let ran = ran.prints("TRACE would show").prints("names another host").prints("first\nBOTH WAYS\n");
    let requests = origin
        .requests()
        .replace(ran.stdout.split("MODEL_KEY=").nth(1).unwrap().lines().next().unwrap(), "placeholder");
    let basic = BASE64_STANDARD.encode("me:the-real-key");
    assert_eq!(
        requests,
        format!(
            "/bearer Bearer the-real-key\n/again Bearer the-real-key\n/basic Basic {basic}\n/other Bearer placeholder\n/plain Bearer placeholder\n/endless -\n/socket -"
        )
    );
    let snapshot = world.run("snapshots list --json").json()["snapshots"][0]["id"].take();
    world.write("../said", ran.stdout + &ran.stderr);
    world.sh(&format!("! grep -r the-real-key ../said ../inspected ../home && ! docker run --rm {} grep -r 'the-real-key\\|PRIVATE KEY' /workspace", text(&snapshot)));
    world.run("snapshots drop t").exits(0);

    // A replay gets the hosts only with consent, and the key only as it had it.
    let replay = |flags: &str| {
        world.run(&format!("replay one {flags} -- sh -c 'curl -sf -H \"Authorization: $MODEL_KEY\" https://model.test:{secure}/replay'"))
    };
    replay("")
        .exits(6)
        .tells("`--yes` gives them again")
        .tells(&format!("--secret MODEL_KEY@model.test:{secure}"));
    replay("--yes --secret MODEL_KEY").exits(0);
    assert_eq!(origin.requests(), "/replay the-real-key");
    let elsewhere = origin.caller();
    elsewhere.write("runs.jsonl", world.run("records export").stdout);
    elsewhere.run("records add runs.jsonl").exits(0);
    elsewhere.run("replay one --yes --secret MODEL_KEY").exits(125).tells("NAME@HOST");
    assert_eq!(elsewhere.run("replay one --yes --json -- true").exits(0).json().get("allow"), None);

    // The host's own certificate is checked.
    world.set("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt");
    run(&world, &flags, &format!("curl -s https://model.test:{secure}/")).prints("invalid peer certificate");
    run(&world, &format!("{flags} --network bridge"), "true").exits(125).tells("a way round");
}

fn the_callers_own_proxy_is_used() {
    let (origin, seen) = (Origin::start(), Arc::new(Mutex::new(Vec::new())));
    let (mut world, noted, secure) = (origin.caller(), seen.clone(), origin.secure);
    // It takes every name and address for the one server.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    world.set("https_proxy", &format!("http://me:p%40ss@{}", listener.local_addr().unwrap()));
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<String> = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
            let is_tunnel = head[0].starts_with("CONNECT");
            noted.lock().unwrap().push(head.join(" "));
            if is_tunnel {
                let server = TcpStream::connect(("127.0.0.1", secure)).unwrap();
                for (mut from, mut to) in
                    [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
                {
                    std::thread::spawn(move || std::io::copy(&mut from, &mut to));
                }
            }
        }
    });
    let script = "curl -sf -H \"Authorization: $MODEL_KEY\" https://model.test/through && curl -sf http://model.test/plain";
    world.run(&format!("run {} --secret MODEL_KEY@model.test -- sh -c '{script}'", with_python())).exits(0);
    assert_eq!(origin.requests(), "/through the-real-key");
    let (seen, login) = (seen.lock().unwrap(), BASE64_STANDARD.encode("me:p@ss"));
    assert!(
        seen[0].starts_with("CONNECT model.test:443")
            && seen[1].starts_with("GET http://model.test:80/plain")
            && seen.iter().all(|head| head.contains(&login)),
        "{seen:?}"
    );
}

fn a_run_has_no_network_once_sandcast_is_killed() {
    for way in ["socket", "streams"] {
        let origin = Origin::start();
        let mut world = origin.caller();
        world.set("SANDCAST_RELAY", way);
        let (target, log) = (format!("model.test:{}", origin.plain), world.path("said"));
        let arguments = format!(
            "run {} {} --allow {target} -- sh -c 'curl -s {target}; sleep 600'",
            with_python(),
            Origin::ADDRESSES
        );
        let running =
            world.command(SANDCAST, &arguments).stdin_null().stdout_path(log).stderr_null().start().unwrap();
        let record = || world.run("records list --json").exits(0).json()["records"][0].take();
        wait_until("it has reached the host", || world.read("said").contains("hello"));
        wait_until("the record has the connection", || record()["connections"][0].is_object());
        running.kill().unwrap();
        running.wait().unwrap();
        let reach = format!(
            "docker exec {} sh -c 'curl -s -m 9 -x 127.0.0.1:61080 {target}; echo $?; ls /sys/class/net'",
            world.containers()
        );
        assert!(matches!(&world.sh(&reach)[..], "7\nlo" | "52\nlo" | "56\nlo"));
        let record = record();
        assert_eq!(record["outcome"], "interrupted");
        assert_eq!(record["connections"][0]["host"], "model.test");
    }
}

/// Each tool's own request arrives, over TLS that the proxy has ended. What it makes of the answer is no matter.
fn tools_need_no_set_up() {
    let origin = Origin::start();
    let (host, clients) =
        (format!("model.test:{}", origin.secure), fetched("clients/prefix").display().to_string());
    let tools = [
        ("curl", "curl URL"),
        ("git", "GIT_EXEC_PATH=/workspace/libexec/git-core /workspace/bin/git ls-remote URL"),
        (
            "apt",
            "echo 'deb URL ./' > own.list; apt-get update -o Dir::Etc::SourceList=$PWD/own.list -o Dir::Etc::SourceParts=-",
        ),
        ("pip", "python3 -m pip download --retries 0 --index-url URL a"),
        ("uv", "/workspace/bin/uv pip install --target t --index-url URL a"),
        ("npm", "npm view --registry URL a"),
        ("fetch", "node -e 'fetch(\"URL\")'"),
        ("cargo", "/workspace/bin/cargo search --index sparse+URL/ a"),
        (
            "go",
            "GOROOT=/workspace/go GOPROXY=URL GOSUMDB=off /workspace/go/bin/go list -m example.test/a@latest",
        ),
        (
            "java",
            "echo 'class A { public static void main(String[] a) throws Exception { java.net.http.HttpClient.newHttpClient().send(java.net.http.HttpRequest.newBuilder(java.net.URI.create(a[0])).build(), java.net.http.HttpResponse.BodyHandlers.discarding()); } }' > A.java; /workspace/bin/java A.java URL",
        ),
        ("strict", "/workspace/bin/python3.13 -c 'import urllib.request; urllib.request.urlopen(\"URL\")'"),
    ];
    let script: String = tools
        .iter()
        .map(|(name, line)| format!("cd /tmp; {}\n", line.replace("URL", &format!("https://{host}/{name}"))))
        .collect();
    let ran =
        run(&origin.caller(), &format!("--secret MODEL_KEY@{host} --workspace {clients} --mount"), &script);
    let requests = origin.requests();
    let missing = Vec::from_iter(
        tools.iter().filter(|(name, _)| !requests.contains(&format!("/{name}"))).map(|(name, _)| name),
    );
    assert!(missing.is_empty(), "{missing:?}\n{}\n{}", ran.stdout, ran.stderr);
}

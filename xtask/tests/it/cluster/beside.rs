//! What runs beside the node. For one alone: `.ci/tools .ci/cluster cargo test cluster::beside::NAME`.

use sandcast_core::host::Root;
use sandcast_core::host::site::{BackendKind, Site};
use sandcast_core::oci::Digest;
use sandcast_images::image::Context;
use serde_json::json;
use xtask::backend::Kubernetes;

use super::journey::from_a_release_to_two_servers;
use crate::runs::record;
use crate::support::cluster::{Namespace, is_around, pods, wait_until_empty};
use crate::support::images::busybox;
use crate::support::servers::{Origin, free_port, wait_until};
use crate::support::{GIT, Run, World, find, own_tests, proxy, run_in, text};
use crate::{agents, harnesses};

crate::tests! {
    from_a_release_to_two_servers "",
    a_pod_that_cannot_start_is_a_clear_error "",
    it_passes_the_suite_of_every_back_end "",
    a_cluster_that_ignores_policies_is_refused "",
    another_policy_that_spoils_the_proof_is_refused "",
    a_run_has_its_guards_and_gives_its_branch "",
    the_callers_proxy_is_used_unless_the_cluster_is_exempt "",
    a_sandbox_moves_between_docker_and_the_cluster "",
    an_agent_goes_on_in_its_pod "",
    an_mcp_client_uses_every_tool "",
    a_lost_pod_goes_back_to_its_last_save "",
    no_pod_outlives_its_deadline "",
}

/// The back end reads the process's own variables, so the suite runs in another process.
fn it_passes_the_suite_of_every_back_end() {
    assert!(is_around());
    let Ok(registry) = std::env::var("SANDCAST_REGISTRY") else {
        let mut world = World::new();
        let _namespace = Namespace::fenced(&mut world, "baseline");
        world.sh(&format!(
            "docker save {} > image.tar && crane push image.tar $SANDCAST_REGISTRY/suite:1",
            busybox()
        ));
        let suite =
            world.surround(own_tests(&[], &["cluster::beside::it_passes_the_suite_of_every_back_end"]));
        Run::of(&suite).exits(0).prints("1 passed");
        return wait_until_empty(&world);
    };
    let place = format!("{registry}/suite:1");
    let site = Site { backend: BackendKind::Kubernetes, registry: Some(registry), ..Site::default() };
    let context = Context::new(Root(".".into()), false, |_, _| unreachable!()).unwrap();
    let cluster = Kubernetes::new(&context, &site, &[7; 32], true).unwrap();
    crate::backends::suite(&cluster, &Digest::of(""), Some(&place));
}

fn a_cluster_that_ignores_policies_is_refused() {
    let mut world = World::new();
    let _namespace = Namespace::bare(&mut world, "baseline");
    let refused = world.run(&run_in(busybox(), "", "echo started")).exits(125);
    assert_eq!(refused.tells("policy-not-enforced").stdout, "");
    wait_until_empty(&world);

    world.run(&run_in(busybox(), "--unfenced --id open", "echo started")).exits(0).prints("started");
    assert_eq!(record(&world, "open")["unfenced"], true);
    world.run("doctor --unfenced").exits(0).prints("its fence was not tried");
    world.sh("kubectl config set-credentials admin --token wrong");
    world.run("doctor").exits(1).prints("lacks  cluster");
}

fn the_callers_proxy_is_used_unless_the_cluster_is_exempt() {
    let mut world = World::new();
    let _namespace = Namespace::fenced(&mut world, "baseline");
    let server = world.sh("kubectl config view --minify --output 'jsonpath={..server}'");
    let (host, port) = server.trim_start_matches("https://").split_once(':').unwrap();
    let run = run_in(busybox(), "", "echo started");

    // Nothing listens there.
    world.set("HTTPS_PROXY", &format!("http://127.0.0.1:{}", free_port()));
    world.set("NO_PROXY", host);
    world.run(&run).exits(0).prints("started");

    // Only the proxy knows this name.
    let proxy = free_port();
    proxy::to_one_port(proxy, port.parse().unwrap());
    world.sh(&format!(
        "kubectl config set-cluster $(kubectl config view --minify --output 'jsonpath={{.clusters[0].name}}') \
         --server https://cluster.test --tls-server-name {host} --proxy-url http://127.0.0.1:{proxy}"
    ));
    world.run(&run).exits(0).prints("started");
}

fn another_policy_that_spoils_the_proof_is_refused() {
    let mut world = World::new();
    let _namespace = Namespace::fenced(&mut world, "baseline");
    let refused_under = |ingress: serde_json::Value| {
        let spec = json!({ "podSelector": {}, "policyTypes": ["Ingress"], "ingress": ingress });
        let policy = json!({ "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": { "name": "other" }, "spec": spec });
        world.write("policy.json", policy.to_string());
        world.sh("kubectl apply -f policy.json");
        world.run(&run_in(busybox(), "", "true")).exits(125)
    };
    refused_under(json!([{}])).tells("another pod has reached a sandbox's");
    refused_under(json!([])).tells("two pods with none do not reach each other");
}

fn a_run_has_its_guards_and_gives_its_branch() {
    let origin = Origin::start();
    let mut world = origin.caller();
    let _namespace = Namespace::fenced(&mut world, "restricted");
    world.write("README", "helo\n");
    world.sh(&format!("git init -q && git add -A && {GIT} commit -qm first"));
    let host = format!("model.test:{}", origin.plain);
    let script = format!(
        "id -u; sed -i s/helo/hello/ README
        wget -qO- http://{host}/ && ! wget -qO- http://other.test:{}/
        ! nc -w 1 10.88.0.1 10250 < /dev/null && test ! -e /var/run/secrets && env",
        origin.plain
    );
    let flags = format!(
        "--user app --id one --workspace . --branch fix --pids 99 --allow {host} --secret MODEL_KEY@model.test {}",
        Origin::ADDRESSES
    );
    let ran = world
        .run(&run_in(busybox(), &flags, &script))
        .exits(0)
        .prints("1000\nhello\n")
        .tells("`--pids` does not hold");
    assert!(!ran.prints("MODEL_KEY=sandcast-placeholder").stdout.contains("the-real-key"));
    assert_eq!(world.sh("git show fix:README"), "hello");
    find(&json!(world.events("one")), "host", "other.test");

    world.run("pool sandcast-test/busybox:2 --user app --size 1").exits(0);
    let [pooled] = &pods(&world, "sandcast.role=sandbox")[..] else { panic!() };
    assert!(text(&pooled["spec"]["containers"][0]["image"]).contains("@sha256:"));
    world
        .run(&run_in(busybox(), "--user app", "hostname"))
        .exits(0)
        .prints(text(&pooled["metadata"]["name"]));
    world.run("pool sandcast-test/busybox:2 --user app --size 0").exits(0);

    world
        .run(&run_in(busybox(), "--workspace . --mount", "true"))
        .exits(125)
        .tells("a cluster cannot do `--mount`");
    world.run(&run_in(busybox(), "", "true")).exits(125).tells("violates PodSecurity");
    wait_until_empty(&world);
}

fn a_pod_that_cannot_start_is_a_clear_error() {
    let mut world = World::new();
    let _namespace = Namespace::bare(&mut world, "baseline");
    let fails = |image: &str, flags: &str, words: &str| {
        world.run(&run_in(image, &format!("--unfenced {flags}"), "true")).exits(125).tells(words);
        wait_until_empty(&world);
    };
    fails(busybox(), "--runtime none", "RuntimeClass");

    // The registry has the manifest and has lost the layer.
    world.write("image/noise", sandcast_core::host::unique_id());
    let broken = world.sh("tar -C image -cf layer.tar . && crane append --new_layer layer.tar --new_tag $SANDCAST_REGISTRY/broken:1 > /dev/null
        crane mutate --set-platform linux/$(dpkg --print-architecture) $SANDCAST_REGISTRY/broken:1 > /dev/null
        rm -r $SANDCAST_TEST_CLUSTER/registry/docker/registry/v2/blobs/sha256/*/$(crane manifest $SANDCAST_REGISTRY/broken:1 | grep -o '[0-9a-f]\\{64\\}' | tail -n 1)
        echo $SANDCAST_REGISTRY/broken:1");
    fails(&format!("docker://{broken}"), "", "ErrImagePull");

    world.write("class.yaml", "---\n{ apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: { name: far }, handler: runc, scheduling: { nodeSelector: { far: away } } }");
    world.sh("kubectl apply -f class.yaml");
    fails(busybox(), "--runtime far", "no node can take it");

    world.sh(
        "kubectl create quota none --hard pods=0 && kubectl wait --for jsonpath={.status.hard} quota/none",
    );
    fails(busybox(), "", "exceeded quota");
}

fn a_sandbox_moves_between_docker_and_the_cluster() {
    let mut world = World::new();
    let _namespace = Namespace::fenced(&mut world, "baseline");
    world.run(&format!("sandbox create {} --name work --backend docker", busybox())).exits(0);
    world.exec("work", "mkdir -p /workspace && head -c 3000000 /dev/urandom > /workspace/large && echo one > /workspace/notes && rm /bin/vi");
    world.run("sandbox pause work").exits(0).tells("Pushed");

    world.run("sandbox resume work --backend kubernetes").exits(0);
    assert_eq!(world.containers(), "");
    assert_eq!(world.listed("work")["backend"], "kubernetes");
    assert_eq!(pods(&world, "sandcast.role=sandbox").len(), 1);
    world.exec(
        "work",
        "test ! -e /bin/vi && echo two >> /workspace/notes && echo three > /etc/more && rm /bin/awk",
    );
    let paused = world.run("sandbox pause work").exits(0).tells("Pushed");
    assert!(!paused.stderr.contains("MB"), "{paused:?}");
    wait_until_empty(&world);

    world.run("sandbox resume work --backend docker").exits(0);
    let script = "test ! -e /bin/awk && cat /workspace/notes /etc/more && wc -c < /workspace/large";
    assert_eq!(world.exec("work", script), "one\ntwo\nthree\n3000000");
    world.run("sandbox remove work").exits(0);

    let tags = || {
        world.sh("crane catalog $SANDCAST_TEST_REGISTRY | grep \"${SANDCAST_REGISTRY#*/}/sandcast-[0-9a-f]*$\" | xargs -I{} crane ls $SANDCAST_TEST_REGISTRY/{}").lines().count()
    };
    let before = tags();
    world.run("prune --yes").exits(0);
    world.run("replay work -- true").exits(0);
    world.run("prune --keep 0s --yes").exits(0);
    assert!(tags() < before, "{before}");
}

fn an_agent_goes_on_in_its_pod() {
    let mut world = World::with_class(&json!({ "from": busybox() }));
    let _namespace = Namespace::fenced(&mut world, "baseline");
    world.set("MODEL_KEY", "the-real-key");
    world.write("../home/agents/shell.toml", agents::SHELL);
    world.write("deploy/images.toml", "[classes.demo.run]\nsetup = 'echo made > /set-up'\n");
    agents::commit_all(&world);
    let agent = |prompt: &str| format!("agent shell '{prompt}' --class demo --name box --yes");

    world.run(&agent("cp /set-up one")).exits(0).prints("sandcast/box is at");
    world.run("sandbox pause box").exits(0);
    wait_until_empty(&world);
    world.run(&agent("cp .history two")).exits(0);

    assert_eq!(pods(&world, "sandcast.role=sandbox").len(), 1);
    assert_eq!(world.sh("git show sandcast/box:one sandcast/box:two"), "made\nstart\nresume");
    world.run("sandbox remove box").exits(0);
}

fn an_mcp_client_uses_every_tool() {
    let mut world = World::new();
    let _namespace = Namespace::fenced(&mut world, "baseline");
    harnesses::use_every_tool(&mut world);
    assert_eq!(world.containers(), "");
}

fn a_lost_pod_goes_back_to_its_last_save() {
    let mut world = World::new();
    let _namespace = Namespace::fenced(&mut world, "baseline");
    world.run(&format!("sandbox create {} --name work", busybox())).exits(0);
    world.exec("work", "echo saved > /file");
    world.run("sandbox pause work").exits(0);
    world.run("sandbox resume work").exits(0);
    world.exec("work", "echo lost > /file");

    let pod = pods(&world, "sandcast.role=sandbox").remove(0);
    let run = text(&pod["metadata"]["labels"]["sandcast.run"]);
    world.write("eviction", json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": pod["metadata"]["name"] } }).to_string());
    let path = format!(
        "/api/v1/namespaces/{}/pods/{}/eviction",
        text(&pod["metadata"]["namespace"]),
        text(&pod["metadata"]["name"])
    );
    world.sh(&format!("kubectl create --raw {path} -f eviction"));
    wait_until("the pod has gone", || pods(&world, &format!("sandcast.run={run}")).is_empty());

    wait_until("the loss is an event", || {
        world
            .run(&format!("events {run}"))
            .exits(0)
            .stdout
            .contains(r#""kind":"lost","reason":"its pod was "#)
    });
    assert!(pods(&world, "sandcast.role=sandbox").is_empty(), "reading the events has started a pod");
    assert_eq!(world.run("exec work -- cat /file").exits(0).stdout, "saved\n");
    world.run("sandbox remove work").exits(0);
}

fn no_pod_outlives_its_deadline() {
    let mut world = World::new();
    let _namespace = Namespace::bare(&mut world, "baseline");
    world.kill_after(&run_in(busybox(), "--unfenced --timeout 2s", "echo begun; sleep 600"), "begun");
    let has_ended = |pod: &serde_json::Value| pod["status"]["phase"] != "Running";
    wait_until("the pod ends", || pods(&world, "").iter().all(has_ended));
    world.run("records list").exits(0);
}

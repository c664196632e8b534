#!/usr/bin/env python3
"""sandcast and its peers side by side, on the stand-in base. See docs/figures.md.

    source .ci/tools && bench/run.py [check] [inspect] [copy] [push] [run] [delta] [cold-start]
"""

import json
import os
import shutil
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SANDCAST = os.environ.get("SANDCAST", f"{ROOT}/target/release/sandcast")


def sh(script: str) -> str:
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{script}\n{done.stderr[-3000:]}")
    return done.stdout.strip()


def measure(script: str) -> tuple[float, float]:
    """Seconds, and the peak memory of the largest process in MB."""
    began = time.perf_counter()
    quiet = subprocess.DEVNULL
    child = subprocess.Popen(["/usr/bin/time", "-f%M", "sh", "-ec", script], stdout=quiet, stderr=subprocess.PIPE, text=True)
    said = child.communicate()[1]
    if child.returncode:
        sys.exit(f"{script}\n{said[-3000:]}")
    return time.perf_counter() - began, int(said.split()[-1]) * 1024 / 1e6


def compare(job: str, runs: int, contenders: dict[str, Callable[[], tuple[float, float]]]) -> None:
    """Takes turns, and prints each median with its ratio to the first contender's."""
    rounds = [[run() for run in contenders.values()] for _ in range(runs)]
    medians = [statistics.median(seconds for seconds, _ in samples) for samples in zip(*rounds)]
    print(f"{job} (median of {runs})")
    for name, seconds, samples in zip(contenders, medians, zip(*rounds)):
        memory = max(megabytes for _, megabytes in samples)
        print(f"  {name:34}{seconds * 1000:9.0f} ms{seconds / medians[0]:8.2f}x{memory:7.0f} MB", flush=True)


def timed(script: str) -> Callable[[], tuple[float, float]]:
    return lambda: measure(script)


@contextmanager
def registry() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as storage, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{probe.getsockname()[1]}"
        probe.close()
        config = Path(storage, "config.yml")
        config.write_text(json.dumps({"version": 0.1, "http": {"addr": host}, "storage": {"filesystem": {"rootdirectory": storage}}}))
        server = subprocess.Popen(["docker-registry", "serve", config], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            sh(f"curl -sf --retry 20 --retry-connrefused --retry-delay 1 http://{host}/v2/")
            yield host
        finally:
            server.kill()


def into_empty_registry(script: str) -> Callable[[], tuple[float, float]]:
    def run() -> tuple[float, float]:
        with registry() as host:
            return measure(script.replace("TARGET", f"{host}/image:1"))

    return run


def docker_push(image: str) -> str:
    return f"docker tag {image} TARGET; docker push -q TARGET; docker rmi TARGET"


def built(project: Path, name: str) -> Any:
    return json.loads(sh(f"{SANDCAST} -C {project} check-image {name} --base bootstrap --json"))["images"][0]


def hand_written(image: Any, more: str = "") -> str:
    """Builds the peer's Dockerfile on the base of one of sandcast's images. BuildKit takes no id as a base."""
    base = image["recipe"]["base"]["digest"]
    return sh(f"sed 's/sqlite3/&{more}/' {ROOT}/bench/hand-written.dockerfile | DOCKER_BUILDKIT=0 docker build -q --build-arg BASE={base} -")


def bench_check(work: Path, _source: str) -> None:
    image = built(ROOT, "workstation")
    compare("check, on this repository", 20, {"sandcast": timed(f"{SANDCAST} -C {ROOT} check")})
    compare("check-image, nothing changed", 3, {"sandcast": timed(f"{SANDCAST} -C {ROOT} check-image workstation --base bootstrap")})
    peer = int(sh(f"docker image inspect -f '{{{{.Size}}}}' {hand_written(image)}"))
    print(f"size\n  workstation {image['sizeBytes'] / 1e6:.1f} MB, hand-written {peer / 1e6:.1f} MB")

    text = (ROOT / "deploy/sandbox/Dockerfile").read_text()
    for number in range(1000):
        (work / f"Dockerfile.{number}").write_text(text)
    compare("pins, 1,000 Dockerfiles", 5, {"sandcast": timed(f"{SANDCAST} pins {work}/Dockerfile.*")})
    for copies in (40, 400):
        (work / f"long-{copies}").write_text(text * copies)
    compare("pins, one long file", 5, {f"{len(text) * n // 1000} kB": timed(f"{SANDCAST} pins {work}/long-{n}") for n in (40, 400)})


def bench_inspect(work: Path, source: str) -> None:
    sh(f"crane pull --format oci {source} {work}/layout")
    home = f"SANDCAST_HOME={work}/empty"
    compare("inspect, from a registry with an empty cache", 3, {
        "sandcast": timed(f"rm -rf {work}/empty; {home} {SANDCAST} inspect docker://{source}"),
        "syft": timed(f"SYFT_CHECK_FOR_APP_UPDATE=false syft scan -q registry:{source}"),
        "libdeflate alone, layers at once": timed(f"find {work}/layout/blobs -size +1M | xargs -P0 -n1 libdeflate-gzip -t"),
    })
    compare("inspect, a second look", 10, {"sandcast": timed(f"{home} {SANDCAST} inspect docker://{source}")})


def bench_copy(_work: Path, source: str) -> None:
    ours, crane = f"{SANDCAST} copy docker://{source}", f"crane copy {source}"
    compare("copy to an empty registry", 5, {"sandcast": into_empty_registry(f"{ours} TARGET"), "crane": into_empty_registry(f"{crane} TARGET")})
    compare("the same, against Docker", 1, {
        "sandcast": into_empty_registry(f"{ours} TARGET"),
        "docker pull, tag and push": into_empty_registry(f"docker pull -q {source}; {docker_push(source)}; docker rmi {source}"),
    })
    with registry() as host, tempfile.NamedTemporaryFile("w") as profile:
        settings = {"name": "bench", "version": "1", "classes": ["workstation"], "published": source.split("/")[0], "registry": host}
        print(json.dumps(settings), file=profile, flush=True)
        images = f"{SANDCAST} -C / images --profile {profile.name}"
        sh(images)
        compare("nothing to do", 20, {"sandcast images": timed(images), "crane": timed(f"{crane} {host}/bench-workstation:1")})


def bench_push(_work: Path, _source: str) -> None:
    image = built(ROOT, "workstation")["image"]
    compare("push a built image", 2, {"sandcast": into_empty_registry(f"{SANDCAST} copy {image} TARGET"), "docker push": into_empty_registry(docker_push(image))})


def bench_cold_start(work: Path, source: str) -> None:
    shutil.copytree(ROOT / "manifests/groups", work / "manifests/groups")
    small = {"from": "debian:12-slim", "apt": ["ca-certificates", "curl", "git"]}
    classes = {
        "git-curl": small,
        "toolchain-stored": {**small, "include": ["groups/toolchain.json"], "compression": 0},
        "browser": {**small, "include": ["groups/toolchain.json", "groups/browser.json"]},
    }
    for name, manifest in classes.items():
        (work / f"manifests/{name}.json").write_text(json.dumps(manifest))
    sh(f"{SANDCAST} -C {work} render")
    peer = f"{source.split('/')[0]}/hand-written:1"
    sh(docker_push(hand_written(built(work, "git-curl"))).replace("TARGET", peer).replace("rmi", "rmi --no-prune"))
    subprocess.run([SANDCAST, "-C", work, "cold-start", *classes, f"docker://{peer}", "--base", "bootstrap"], check=True)


def bench_delta(work: Path, source: str) -> None:
    """With RELEASES=10, it goes on to add one more small tool in each release."""
    host = source.split("/")[0]
    sh(f"cp -R {ROOT}/manifests {ROOT}/deploy {work} && cd {work} && git init -q && rm -r deploy/{{sandbox,resident}} manifests/{{sandbox,resident}}.json")
    (work / "deploy/images.toml").write_text("")
    (work / "manifests/bare.json").write_text('{"from": "debian:12-slim"}')
    sh(f"{SANDCAST} -C {work} render")
    bare = built(work, "bare")
    sh(f"cd {work} && rm -r manifests/bare.json deploy/bare && docker tag {bare['recipe']['base']['digest']} sandcast-bench/base:1")
    sh(f"sed -i 's|docker.io/library/debian:12-slim|sandcast-bench/base:1|' {work}/manifests/workstation.json")
    tools = ["git", "jq", "tree", "less", "zip", "unzip", "bc", "ed", "pv", "time", "nano"][: int(os.environ.get("RELEASES", "1")) + 1]
    pushed = []
    for minor, tool in enumerate(tools):
        (work / "deploy/images.toml").write_text(f"name = 'delta'\nversion = '1.{minor}.0'\npublished = '{host}'\n")
        commit = f"git add -A && git -c user.name=bench -c user.email=bench@localhost commit -qm {tool} && git tag v1.{minor}.0"
        sh(f"cd {work} && {SANDCAST} add workstation apt {tool} && {commit}")
        pushed.append(json.loads(sh(f"{SANDCAST} -C {work} images --delta --yes --json"))["images"][0]["pushedBytes"])
    peer = f"{host}/plain:jq"
    sh(docker_push(hand_written(bare, " jq")).replace("TARGET", peer))
    layer = json.loads(sh(f"crane manifest {peer}"))["layers"][-1]["size"]
    print(f"release with jq added\n  delta {pushed[1] / 1e6:.2f} MB, plain Dockerfile {layer / 1e6:.1f} MB: {pushed[1] / layer:.2%}")
    print(f"  storage for {len(pushed)} releases: {sum(pushed) / 1e6:.1f} MB", flush=True)
    # A node with the plain Dockerfile's last release shares only the base with its next.
    for image, held in ((f"{host}/delta-workstation:1.1.0", f"docker://{host}/delta-workstation:1.0.0"), (peer, "sandcast-bench/base:1")):
        result = json.loads(sh(f"{SANDCAST} cold-start docker://{image} --upgrade-from {held} --runs 3 --json"))["results"][0]
        print(f"  upgrade pull of {image}: {statistics.median(sample['pullMs'] for sample in result['samples'])} ms", flush=True)


def bench_run(work: Path, _source: str) -> None:
    (work / "manifests").mkdir()
    (work / "manifests/bare.json").write_text('{"from": "debian:12-slim"}')
    sh(f"{SANDCAST} -C {work} render")
    image, ours = built(work, "bare")["image"], f"SANDCAST_HOME={work}/home {SANDCAST}"
    options = "--init --interactive --network=none --memory=4g --pids-limit=1024 --security-opt=no-new-privileges"
    compare("run", 15, {"docker run": timed(f"docker run --rm {options} {image} true < /dev/null"), "sandcast": timed(f"{ours} run {image} -- true < /dev/null")})

    set_up = "sh -c 'apt-get update && apt-get install -y --no-install-recommends python3 jq'"
    key = sh(f"{ours} prepare {image} --network bridge -- {set_up}")
    compare("a prepared start", 1, {"prepared": timed(f"{ours} run {image} --prepared {key} -- jq --version"), "set-up": timed(f"{ours} run {image} --network bridge -- {set_up}")})

    sh(f"{ours} records list --package bash")
    with sqlite3.connect(work / "home/state/records.sqlite") as store:
        store.execute("""WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter LIMIT 1000000)
            INSERT INTO runs SELECT printf('r%07d', n), printf('2020-%07d', n), image, class, digest, owner, printf('t%06d', n / 10), record
            FROM counter, (SELECT * FROM runs LIMIT 1)""")
    store.close()
    look_ups = ["show r0500000", "list --task t050000", "list --package bash"]
    compare("among a million records", 5, {look_up: timed(f"{ours} records {look_up}") for look_up in look_ups})


def main() -> None:
    jobs = {"check": bench_check, "inspect": bench_inspect, "copy": bench_copy, "push": bench_push, "run": bench_run, "delta": bench_delta, "cold-start": bench_cold_start}
    chosen = sys.argv[1:] or [name for name in jobs if name not in ("delta", "cold-start")]
    if "SANDCAST" not in os.environ:
        sh(f"cd {ROOT} && cargo build --release --locked")
    with registry() as host:
        source = f"{host}/bench-workstation:1"
        if {"inspect", "copy"} & set(chosen):
            sh(f"{SANDCAST} copy {built(ROOT, 'workstation')['image']} {source}")
        for name in chosen:
            with tempfile.TemporaryDirectory() as work:
                jobs[name](Path(work), source)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""sandcast and its peers side by side, on the stand-in base. See docs/figures.md.

    .ci/engine .ci/tools xtask/bench/run.py [check] [inspect] [copy] [push] [run] [save] [agent] [sandbox] [pause] [audit] [scale] [serve] [cluster] [fleet] [family] [delta] [chain] [reproduce] [cold-start] [lazy] [browser] [quick] [polyglot] [compile]
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from agents import bench_agent
from audit import bench_audit
from compiles import bench_compile
from harness import (
    OPTIONS,
    ROOT,
    SANDCAST,
    bare_image,
    built,
    compare,
    docker_push,
    hand_written,
    into_empty_registry,
    measure,
    registry,
    sh,
    timed,
)
from lazy import bench_browser, bench_lazy
from releases import bench_chain, bench_delta, bench_family, bench_reproduce
from sandboxes import bench_pause, bench_sandbox
from scale import bench_scale
from serving import bench_cluster, bench_fleet, bench_serve
from toolchains import bench_polyglot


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


def bench_quick(work: Path, _source: str) -> None:
    sh(f"cp -R {ROOT}/manifests {ROOT}/deploy {work}")
    ours = f"{SANDCAST} -C {work}"
    check = f"{ours} check-image workstation --base bootstrap"
    packages = iter(["jq", "tree", "ed"])

    def try_one() -> tuple[float, float]:
        sh(f"{ours} add workstation apt {next(packages)}")
        return measure(f"{check} --quick")

    compare("after adding one small package", 3, {"a clean build": timed(f"{check} --fresh"), "--quick": try_one})


def bench_inspect(work: Path, source: str) -> None:
    sh(f"crane pull --format oci {source} {work}/layout")
    home = f"SANDCAST_HOME={work}/empty"
    compare("inspect, from a registry with an empty cache", 5, {
        "sandcast": timed(f"rm -rf {work}/empty; {home} {SANDCAST} inspect docker://{source}"),
        "syft": timed(f"SYFT_CHECK_FOR_APP_UPDATE=false syft scan -q registry:{source}"),
        "libdeflate alone, layers at once": timed(f"find {work}/layout/blobs -size +1M | xargs -P0 -n1 libdeflate-gzip -t"),
    })
    compare("inspect, a second look", 10, {"sandcast": timed(f"{home} {SANDCAST} inspect docker://{source}")})


def bench_copy(_work: Path, source: str) -> None:
    ours, crane = f"{SANDCAST} copy docker://{source}", f"crane copy {source}"
    compare("copy to an empty registry", 5, {"sandcast": into_empty_registry(f"{ours} TARGET"), "crane": into_empty_registry(f"{crane} TARGET")})
    compare("the same, against Docker", 3, {
        "sandcast": into_empty_registry(f"{ours} TARGET"),
        "docker pull, tag and push": into_empty_registry(f"docker pull -q {source}; {docker_push(source)}; docker rmi {source}"),
    })
    with registry() as host, tempfile.NamedTemporaryFile("w") as profile:
        settings = {"name": "bench", "version": "1", "classes": ["workstation"], "published": source.split("/")[0], "registry": host}
        print(json.dumps(settings), file=profile, flush=True)
        images = f"{SANDCAST} -C / images --profile {profile.name}"
        sh(images)
        compare("nothing to do", 20, {"sandcast images": timed(images), "crane": timed(f"{crane} {host}/bench-workstation:1")})


def bench_push(work: Path, _source: str) -> None:
    """The workstation as a release. Its base is in a registry, as a real one is."""
    with registry() as bases:
        base, digest = f"{bases}/base:1", bare_image(work)["recipe"]["base"]["digest"]
        sh(f"""docker tag {digest} {base}; docker push -q {base}; mkdir -p {work}/release/deploy {work}/release/manifests; cd {work}/release
            cp -R {ROOT}/manifests/groups manifests; mkdir deploy/workstation; cp {ROOT}/deploy/workstation/gitconfig deploy/workstation
            sed 's|"from": "[^"]*"|"from": "{base}"|' {ROOT}/manifests/workstation.json > manifests/workstation.json
            printf 'name = "bench"\\nversion = "1"\\n' > deploy/images.toml; {SANDCAST} render; git init -q; git add -A
            git -c user.name=bench -c user.email=bench@localhost commit -qm 1; git tag v1""")
        ours = f"SANDCAST_HOME={work}/home {SANDCAST} -C {work}/release"
        image = json.loads(sh(f"{ours} check-image --json"))["images"][0]["image"]
        compare("images, from a finished build to a pushed tag", 3, {
            "after check-image": into_empty_registry(f"{ours} images --registry HOST"),
            "docker push": into_empty_registry(docker_push(f"{image}-build")),
            "with sandcast's cache emptied": into_empty_registry(f"rm -r {work}/home/cache; {ours} images --registry HOST"),
        })
        sh(f"docker rmi {image} {image}-build {base}")


def bench_save(work: Path, _source: str) -> None:
    for name, image in {"the base": bare_image(work), "the workstation": built(ROOT, "workstation")}.items():
        run, change = f"SANDCAST_HOME={work}/home {SANDCAST} run {image['image']}", "-- sh -c 'date +%N > /tmp/file' < /dev/null"
        compare(f"a run that changes one file of {name}", 9, {"plain": timed(f"{run} {change}"), "--save": timed(f"{run} --save --ttl 0s --task $$ {change}")})
    sh(f"SANDCAST_HOME={work}/home {SANDCAST} prune --keep 0s --yes")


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
    subprocess.run([SANDCAST, "-C", work, "cold-start", *classes, f"docker://{peer}", "--base", "bootstrap", "--runs", "5"], check=True)


def bench_run(work: Path, _source: str) -> None:
    image, ours = bare_image(work)["image"], f"SANDCAST_HOME={work}/home {SANDCAST}"
    compare("run", 40, {"docker run": timed(f"docker run --rm --interactive {OPTIONS} {image} true < /dev/null"), "sandcast": timed(f"{ours} run {image} -- true < /dev/null")})

    set_up = "sh -c 'apt-get update && apt-get install -y --no-install-recommends python3 jq'"
    key = sh(f"{ours} prepare {image} --network bridge -- {set_up}")
    compare("a prepared start", 3, {"prepared": timed(f"{ours} run {image} --prepared {key} -- jq --version"), "set-up": timed(f"{ours} run {image} --network bridge -- {set_up}")})

    sh(f"{ours} records list --package bash")
    with sqlite3.connect(work / "home/state/records.sqlite") as store:
        store.execute("""WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter LIMIT 1000000)
            INSERT INTO runs SELECT printf('r%07d', n), printf('2020-%07d', n), image, class, digest, start, owner, printf('t%06d', n / 10), record
            FROM counter, (SELECT * FROM runs LIMIT 1)""")
    store.close()
    look_ups = ["show r0500000", "list --task t050000", "list --package bash"]
    compare("among a million records", 5, {look_up: timed(f"{ours} records {look_up}") for look_up in look_ups})


def main() -> None:
    quick = {"check": bench_check, "inspect": bench_inspect, "copy": bench_copy, "push": bench_push, "run": bench_run, "save": bench_save, "agent": bench_agent, "sandbox": bench_sandbox, "pause": bench_pause, "audit": bench_audit, "scale": bench_scale}
    jobs = {**quick, "serve": bench_serve, "cluster": bench_cluster, "fleet": bench_fleet, "family": bench_family, "delta": bench_delta, "chain": bench_chain, "reproduce": bench_reproduce, "cold-start": bench_cold_start, "lazy": bench_lazy, "browser": bench_browser, "quick": bench_quick, "polyglot": bench_polyglot, "compile": bench_compile}
    chosen = sys.argv[1:] or list(quick)
    if "SANDCAST" not in os.environ:
        sh(f"cd {ROOT} && cargo build --release --locked --package xtask")
    with registry() as host:
        source = f"{host}/bench-workstation:1"
        if {"inspect", "copy", "chain"} & set(chosen):
            sh(f"{SANDCAST} copy {built(ROOT, 'workstation')['image']} {source}")
        for name in chosen:
            with tempfile.TemporaryDirectory() as work:
                jobs[name](Path(work), source)


if __name__ == "__main__":
    main()

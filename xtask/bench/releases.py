"""Releases of the workstation image: what a delta saves, and whether two builds give one digest."""

import base64
import hashlib
import io
import json
import statistics
import sys
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from harness import (
    ROOT,
    SANDCAST,
    bare_image,
    docker_push,
    hand_written,
    measure,
    registry,
    sh,
)

BASE = "sandcast-bench/base:1"


def checkout(work: Path, bare: Any) -> Path:
    """A repository whose one class is the workstation. `images` takes no `--base`, so the stand-in is its `from`."""
    project = work / "project"
    sh(f"""mkdir -p {project}/manifests {project}/deploy/workstation && cd {project} && git init -q
        cp -R {ROOT}/manifests/groups {ROOT}/manifests/workstation.json manifests && cp {ROOT}/deploy/workstation/gitconfig deploy/workstation
        docker tag {bare['recipe']['base']['digest']} {BASE}
        sed -i 's|docker.io/library/debian:12-slim|{BASE}|' manifests/workstation.json && {SANDCAST} render""")
    return project


def commit(project: Path, version: str, host: str) -> None:
    (project / "deploy/images.toml").write_text(f"name = 'bench'\nversion = '{version}'\npublished = '{host}/team'\n")
    sh(f"cd {project} && git add -A && git -c user.name=bench -c user.email=bench@localhost commit -qm {version} && git tag v{version}")


def release(project: Path, flags: str, prefix: str = "") -> Any:
    return json.loads(sh(f"{prefix} {SANDCAST} -C {project} images --yes --json {flags}"))["images"][0]


def cold_starts(arguments: str) -> Any:
    return json.loads(sh(f"{SANDCAST} cold-start {arguments} --json"))["results"]


def bench_delta(work: Path, source: str) -> None:
    """A full release, and then one that adds jq."""
    host, bare = source.split("/")[0], bare_image(work)
    project = checkout(work, bare)
    commit(project, "1.0.0", host)
    releases = [release(project, "")]
    sh(f"{SANDCAST} -C {project} add workstation apt jq")
    commit(project, "1.1.0", host)
    releases.append(release(project, "--delta"))

    peer = f"{host}/plain:jq"
    sh(docker_push(hand_written(bare, " jq")).replace("TARGET", peer))
    layer = json.loads(sh(f"crane manifest {peer}"))["layers"][-1]["size"]
    pushed = releases[1]["pushedBytes"]
    print(f"release with jq added\n  delta {pushed / 1e6:.2f} MB, plain Dockerfile {layer / 1e6:.1f} MB: {pushed / layer:.2%}", flush=True)

    # A node with the plain Dockerfile's last release shares only the base with its next.
    for image, held in ((releases[1]["target"], f"docker://{releases[0]['target']}"), (peer, BASE)):
        samples = cold_starts(f"docker://{image} --upgrade-from {held} --runs 3")[0]["samples"]
        print(f"  upgrade pull of {image}: {statistics.median(sample['pullMs'] for sample in samples)} ms", flush=True)


def bench_chain(work: Path, source: str) -> None:
    """The longest chain of deltas that the limits allow, against the full image that follows it.

    The workstation is the base here and each release changes one file, so that no release runs apt.
    """
    host, project = source.split("/")[0], work / "project"
    sh(f"mkdir -p {project}/manifests && git init -q {project}")
    releases: list[Any] = []
    while len(releases) < 2 or "parent" in releases[-1]:
        manifest = {"from": source, "files": [{"path": "/release", "text": str(len(releases))}]}
        (project / "manifests/chain.json").write_text(json.dumps(manifest))
        sh(f"{SANDCAST} -C {project} render")
        commit(project, f"1.{len(releases)}.0", host)
        releases.append(release(project, "--delta"))
    full, chain = cold_starts(f"docker://{releases[-1]['target']} docker://{releases[-2]['target']} --runs 3")
    print(f"cold start, p50 of 3\n  in full {full['p50Ms']} ms, with {len(releases) - 2} deltas {chain['p50Ms']} ms: {chain['p50Ms'] / full['p50Ms']:.2f}x")


@contextmanager
def npm_registry() -> Iterator[str]:
    """Serves `cli`, which needs `library`."""
    served: dict[str, bytes] = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200 if self.path in served else 404)
            self.end_headers()
            self.wfile.write(served.get(self.path, b""))

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        for name, needs in (("cli", {"library": "^1"}), ("library", {})):
            package = {"name": name, "version": "1.0.0", "bin": {name: "main.js"}, "dependencies": needs}
            packed = io.BytesIO()
            with tarfile.open(fileobj=packed, mode="w:gz") as archive:
                for file, text in (("package.json", json.dumps(package)), ("main.js", "#!/usr/bin/env node\n")):
                    member = tarfile.TarInfo(f"package/{file}")
                    member.size = len(text)
                    archive.addfile(member, io.BytesIO(text.encode()))
            path, digest = f"/{name}/-/{name}-1.0.0.tgz", hashlib.sha512(packed.getvalue()).digest()
            version = {**package, "dist": {"tarball": url + path, "integrity": f"sha512-{base64.b64encode(digest).decode()}"}}
            served[path] = packed.getvalue()
            served[f"/{name}"] = json.dumps({"name": name, "versions": {"1.0.0": version}}).encode()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield url
        server.shutdown()


def bench_reproduce(work: Path, source: str) -> None:
    """The locked workstation with Debian's Node and an npm entry, released twice under each tail."""
    host, project = source.split("/")[0], checkout(work, bare_image(work))
    manifest = json.loads((project / "manifests/workstation.json").read_text())
    with npm_registry() as url:
        manifest |= {"env": {"npm_config_registry": url}, "apt": [*manifest["apt"], "npm"], "npm": ["cli@1.0.0"]}
        for minor, tail in enumerate(("sandbox", "resident")):
            (project / "manifests/workstation.json").write_text(json.dumps({**manifest, "tail": tail}))
            sh(f"{SANDCAST} -C {project} lock --network host")
            commit(project, f"1.{minor}.0", host)
            sh(f"umask 077 && git clone -q {project} {work}/{tail}")
            first = release(project, "--network host", "DOCKER_BUILDKIT=1")
            second = release(work / tail, f"--network host --registry {host}/other", "umask 077; DOCKER_BUILDKIT=0 taskset -c 0")
            print(f"the {tail} tail, {first['sizeBytes'] / 1e6:.0f} MB\n  {first['digest']}  BuildKit")
            print(f"  {second['digest']}  the legacy builder, another path, umask 077, one core", flush=True)
            if first["digest"] != second["digest"]:
                sys.exit(sh(f"{SANDCAST} -C {project} reproduce workstation --network host --against docker://{second['target']} || true"))


def bench_family(work: Path, _source: str) -> None:
    """A base with three children, beside four classes that include the base's entries as a group."""
    shared = {"apt": ["ca-certificates", "curl", "git", "python3"]}
    own = {"a": "jq", "b": "tree", "c": "ed"}
    base = "sandcast-bench/base:1"
    sh(f"docker tag {bare_image(work)['recipe']['base']['digest']} {base}")
    projects: dict[str, dict[str, object]] = {
        "a family": {"base": {"from": base, **shared}, **{name: {"from": {"class": "base"}, "apt": [package]} for name, package in own.items()}},
        "a group": {"groups/shared": shared, **{name: {"from": base, "include": ["groups/shared.json"], "apt": [own[name]] if name in own else []} for name in ["base", *own]}},
    }
    with registry() as host:
        for index, (title, manifests) in enumerate(projects.items()):
            folder = work / str(index)
            (folder / "manifests/groups").mkdir(parents=True)
            for name, manifest in manifests.items():
                (folder / f"manifests/{name}.json").write_text(json.dumps(manifest))
            ours = f"cd {folder}; SANDCAST_HOME={folder}.home {SANDCAST}"
            sh(f"{ours} lock; git init -q")

            def release(version: int, flags: str, folder: Path = folder, ours: str = ours, index: int = index) -> float:
                (folder / "deploy/images.toml").write_text(f"name = 'p{index}'\nversion = '{version}'\npublished = '{host}/p{index}'\n")
                sh(f"cd {folder}; git add -A; git -c user.name=bench -c user.email=bench@localhost commit -qm {version}; git tag v{version}; rm -rf {folder}.home")
                sh("docker images --format '{{.Repository}}:{{.Tag}}' 'sandcast.local/p[01]-*' | xargs -r docker rmi")
                return measure(f"{ours} images {flags}")[0]

            flags = "--reuse" if index == 0 else ""
            first = release(1, flags)
            sh(f"{ours} add a apt less; {ours} lock a")
            print(f"{title}: the first release {first:.1f} s; after one class has changed, with empty caches {release(2, flags):.1f} s", flush=True)
            if flags:
                print(f"  a new version alone: {release(3, flags) / 4:.2f} s for each class")
    sh(f"docker rmi {base}")

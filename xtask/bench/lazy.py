"""The workstation in each format on a containerd node, against a hand-written image pulled as gzip."""

import json
import shutil
from pathlib import Path
from typing import Any

import harness
from harness import ROOT, SANDCAST, compare, sh

TASK = "python3 -c 'import json, subprocess' && echo 'int main(void) { return 0; }' > /tmp/a.c && gcc /tmp/a.c -o /tmp/a && /tmp/a"
# The base, which is a class's baseline, has no git.
TIMING = f"--runs 3 --command 'test ! -e /usr/bin/git || git --version' --task \"{TASK}\" --json"
SLOW_LINK = "--bandwidth 200Mbit --latency 20ms"


class Workstation:
    """A copy of the class in a project of its own, with its hot files recorded. Its base is in a registry, as a real one is."""

    def __init__(self, work: Path, host: str) -> None:
        self.bare, self.base, self.folder = harness.bare_image(work), f"{host}/base:1", work / "lazy"
        self.sandcast = f"SANDCAST_HOME={work}/home {SANDCAST} -C {self.folder}"
        sh(f"docker tag {self.bare['recipe']['base']['digest']} {self.base}; docker push -q {self.base}")
        shutil.copytree(ROOT / "manifests/groups", self.folder / "manifests/groups")
        shutil.copytree(ROOT / "deploy/workstation", self.folder / "deploy/workstation", ignore=shutil.ignore_patterns("*.json"))
        self.set(formats=["soci"])
        sh(f"{self.sandcast} hot workstation")

    def set(self, **keys: Any) -> None:
        manifest = {**json.loads((ROOT / "manifests/workstation.json").read_text()), "from": self.base, "typical": [TASK], **keys}
        (self.folder / "manifests/workstation.json").write_text(json.dumps(manifest))
        sh(f"{self.sandcast} render")

    def release(self, formats: list[str]) -> str:
        """The command that publishes it, but for the registry's name."""
        self.set(formats=formats)
        (self.folder / "deploy/images.toml").write_text('name = "bench"\nversion = "1"\n')
        sh(f"""cd {self.folder}; git init -q; git add -A; git -c user.name=bench -c user.email=bench@localhost commit -qm 1
            git tag -f v1; {self.sandcast} check-image""")
        return f"{self.sandcast} images --registry"

    def cold_start(self, arguments: str) -> Any:
        return json.loads(sh(f"{self.sandcast} cold-start {arguments} {TIMING}"))["results"]


def show(title: str, results: Any) -> None:
    print(f"{title} (median of 3)")
    for one in results:
        print(f"  {one['image']:50}{one['format']:6}{one['p50Ms']:7} ms, task{one['taskMs']:7} ms,{one['fetchedBytes']:11} bytes", flush=True)


def bench_lazy(work: Path, _source: str) -> None:
    with harness.registry() as host:
        ours, peer = Workstation(work, host), f"{host}/hand-written:1"
        sh(harness.docker_push(harness.hand_written(ours.bare)).replace("TARGET", peer).replace("rmi", "rmi --no-prune"))
        for name, formats, flags in [("gzip", [], ["", "--recompress-base"]), ("soci", ["soci"], [""])]:
            images = f"rm -r {work}/home/cache; {ours.release(formats)} HOST"
            compare(f"images as {name}, with sandcast's cache emptied", 3, {flag or "sandcast": harness.into_empty_registry(f"{images} {flag}") for flag in flags})
        sh(f"{ours.release(['soci', 'zstd', 'erofs'])} {host}")
        own = f"docker://{host}/bench-workstation:1"
        for link in ["", SLOW_LINK]:
            show(f"cold start {link}", ours.cold_start(f"docker://{peer} {own} --format soci {link}"))
        for name in ["zstd", "erofs"]:
            show("cold start", ours.cold_start(f"{own} --format {name}"))
        sh(f"docker rmi {ours.base}")


def bench_browser(work: Path, _source: str) -> None:
    with harness.registry() as host:
        ours = Workstation(work, host)
        show("without Chromium", ours.cold_start("workstation --format soci")[1:])
        (ours.folder / "deploy/images.toml").write_text('[classes.workstation]\nbudget = { coldStartP95Ms = 3000, format = "soci" }\n')
        trial = json.loads(sh(f"{ours.sandcast} fit workstation browser {TIMING}"))["candidates"][0]
        show(f"with Chromium, {trial['sizeBytes'] / 1e6:.0f} MB; it fits a SOCI budget of 3 s: {trial['fits']}", [trial["result"]])
        (ours.folder / "deploy/images.toml").unlink()

        show(f"as it is {SLOW_LINK}", ours.cold_start(f"workstation --format soci {SLOW_LINK}")[1:])
        # A file with another group is written to the class's own layer, so this puts the base's hot files in order too.
        hot = (ours.folder / "manifests/workstation.hot").read_text().splitlines()[1:]
        ours.set(formats=["soci"], steps=[{"run": f"chgrp daemon {' '.join(hot[at:at + 200])}"} for at in range(0, len(hot), 200)])
        show(f"with the base's hot files flattened in {SLOW_LINK}", ours.cold_start(f"workstation --format soci {SLOW_LINK}")[1:])
        sh(f"docker rmi {ours.base}")

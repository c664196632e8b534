"""The workstation in each format on a containerd node, against a hand-written image pulled as gzip."""

import json
import shutil
from pathlib import Path

from harness import (
    ROOT,
    SANDCAST,
    bare_image,
    compare,
    docker_push,
    hand_written,
    into_empty_registry,
    registry,
    sh,
)

TASK = "python3 -c 'import json, subprocess' && echo 'int main(void) { return 0; }' > /tmp/a.c && gcc /tmp/a.c -o /tmp/a && /tmp/a"
SLOW_LINK = "--bandwidth 200Mbit --latency 20ms"


def bench_lazy(work: Path, _source: str) -> None:
    with registry() as host:
        bare = bare_image(work)
        base, peer, project = f"{host}/base:1", f"{host}/hand-written:1", work / "lazy"
        sh(f"docker tag {bare['recipe']['base']['digest']} {base}; docker push -q {base}")
        sh(docker_push(hand_written(bare)).replace("TARGET", peer).replace("rmi", "rmi --no-prune"))
        shutil.copytree(ROOT / "manifests/groups", project / "manifests/groups")
        shutil.copytree(ROOT / "deploy/workstation", project / "deploy/workstation", ignore=shutil.ignore_patterns("*.json"))
        manifest = {**json.loads((ROOT / "manifests/workstation.json").read_text()), "from": base, "typical": [TASK]}
        settings, ours = project / "deploy/images.toml", f"SANDCAST_HOME={work}/home {SANDCAST} -C {project}"
        settings.write_text('name = "bench"\nversion = "1"\n')

        def release(formats: list[str]) -> str:
            (project / "manifests/workstation.json").write_text(json.dumps({**manifest, "formats": formats}))
            sh(f"""{ours} render; cd {project}; test -e manifests/workstation.hot || {ours} hot workstation; git init -q; git add -A
                git -c user.name=bench -c user.email=bench@localhost commit -qm 1; git tag -f v1; {ours} check-image""")
            return f"{ours} images --registry"

        for name, formats in {"gzip": [], "soci": ["soci"]}.items():
            images = release(formats)
            compare(f"images as {name}, with sandcast's cache emptied", 3, {"sandcast": into_empty_registry(f"rm -r {work}/home/cache; {images} HOST")})
        sh(f"{release(['soci', 'zstd', 'erofs'])} {host}")

        def show(title: str, results: list[dict[str, object]]) -> None:
            print(title)
            for one in results:
                print(f"  {one['image']:50}{one['format']:6}{one['p50Ms']:7} ms, task{one['taskMs']:7} ms,{one['fetchedBytes']:11} bytes", flush=True)

        timing = f"--runs 3 --command 'git --version' --task \"{TASK}\" --json"
        for layer_format, link, subjects in [("soci", "", peer), ("soci", SLOW_LINK, peer), ("zstd", "", ""), ("erofs", "", "")]:
            names = " ".join(f"docker://{name}" for name in [subjects, f"{host}/bench-workstation:1"] if name)
            show(f"cold start, median of 3 {link}", json.loads(sh(f"{ours} cold-start {names} --format {layer_format} {link} {timing}"))["results"])

        # A file with another group is written to the class's own layer, so this puts the base's hot files in order too.
        own = project / "manifests/workstation.json"
        kept, hot = own.read_text(), (project / "manifests/workstation.hot").read_text().splitlines()[1:]
        own.write_text(json.dumps({**json.loads(kept), "steps": [{"run": f"chgrp daemon {' '.join(hot)} || true"}]}))
        show(f"with the base's hot files flattened in {SLOW_LINK}", json.loads(sh(f"{ours} render > /dev/null; {ours} cold-start workstation --format soci {SLOW_LINK} {timing}"))["results"][1:])
        own.write_text(kept)

        settings.write_text('[classes.workstation]\nbudget = { coldStartP95Ms = 3000, format = "soci" }\n')
        trial = json.loads(sh(f"{ours} fit workstation browser {timing}"))["candidates"][0]
        show(f"with Chromium, {trial['sizeBytes'] / 1e6:.0f} MB; it fits a SOCI budget of 3 s: {trial['fits']}", [trial["result"]])
        sh(f"docker rmi {base}")

"""The polyglot class: its size beside a hand-written image, and two builds from its lock."""

import json
from pathlib import Path

from harness import ROOT, SANDCAST, bare_image, sh


def bench_polyglot(work: Path, _source: str) -> None:
    base, ours = "sandcast-bench/base:1", f"{SANDCAST} -C {work}"
    sh(f"docker tag {bare_image(work)['recipe']['base']['digest']} {base}; mkdir {work}/manifests {work}/peer")
    manifest = {**json.loads((ROOT / "manifests/polyglot.json").read_text()), "from": base}
    (work / "manifests/polyglot.json").write_text(json.dumps(manifest))
    sh(f"{ours} lock")
    print("two builds from the lock", *json.loads(sh(f"{ours} reproduce polyglot --json > {work}/out || (cat {work}/out >&2; false); cat {work}/out"))["digests"], sep="\n  ", flush=True)

    size = json.loads(sh(f"{ours} check-image --json"))["images"][0]["sizeBytes"]
    peer = sh(f"""cp "$(command -v micromamba)" {work}/peer
        docker build -q --build-arg BASE={base} --build-arg PACKAGES='{' '.join(manifest['conda'])}' -f {ROOT}/xtask/bench/hand-written-conda.dockerfile {work}/peer""")
    peer_size = int(sh(f"docker image inspect -f '{{{{.Size}}}}' {peer}; docker rmi {peer} > /dev/null"))
    print(f"size\n  polyglot {size / 1e6:.0f} MB, hand-written {peer_size / 1e6:.0f} MB: {size / peer_size:.2f}x")

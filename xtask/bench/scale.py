"""The usual size of each input, and ten and a hundred times that."""

import gzip
import hashlib
import io
import json
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import SANDCAST, compare, sh, timed


def project(folder: Path, classes: int, entries: int) -> str:
    (folder / "manifests").mkdir(parents=True)
    manifest = {
        "from": "debian:12-slim",
        "apt": [f"tool{number}" for number in range(entries // 2)],
        "pip": [f"library{number}==1.0" for number in range(entries // 4)],
        "files": [{"path": f"/etc/demo/{number}", "text": "on"} for number in range(entries // 4)],
    }
    for number in range(classes):
        (folder / f"manifests/class{number}.json").write_text(json.dumps(manifest, indent=2))
    sh(f"{SANDCAST} -C {folder} render")
    return f"{SANDCAST} -C {folder} check"


def dockerfile(folder: Path, instructions: int) -> str:
    """Packages, files and steps in turn, so that each entry has to be placed among the steps before it."""
    folder.mkdir()
    kinds = ["RUN apt-get install -y tool{0}", "RUN echo on > /srv/{0}", "RUN make -C /src/{0}", "RUN mkdir -p /opt/{0}"]
    lines = (kinds[number % 4].format(number) for number in range(instructions))
    (folder / "Dockerfile").write_text("\n".join(["FROM debian:12-slim", "ENV A=1", *lines]))
    return f"rm -rf {folder}/manifests {folder}/deploy; {SANDCAST} -C {folder} import Dockerfile --class demo"


def image(folder: Path, layers: int, files: int) -> str:
    """An OCI folder with one npm package, which needs the one before it, for every fifty files."""
    (folder / "blobs/sha256").mkdir(parents=True)

    def blob(content: bytes) -> dict[str, Any]:
        digest = hashlib.sha256(content).hexdigest()
        (folder / "blobs/sha256" / digest).write_bytes(content)
        return {"digest": f"sha256:{digest}", "size": len(content)}

    plain = []
    for layer in range(layers):
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for number in range(layer * files // layers, (layer + 1) * files // layers):
                package, index = divmod(number, 50)
                text = json.dumps({"name": f"p{package}", "version": "1.0.0", "dependencies": {f"p{package - 1}": "1"}}).encode()
                member = tarfile.TarInfo(f"usr/lib/node_modules/p{package}/{index or 'package'}.json")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text))
        plain.append(packed.getvalue())
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in plain]}
    config = blob(json.dumps({"architecture": "amd64", "os": "linux", "rootfs": rootfs}).encode())
    manifest = {"schemaVersion": 2, "config": config, "layers": [blob(gzip.compress(layer, 1)) for layer in plain]}
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [blob(json.dumps(manifest).encode())]}))
    return f"rm -rf {folder}/home; SANDCAST_HOME={folder}/home {SANDCAST} inspect oci:{folder}"


def bench_scale(work: Path, _source: str) -> None:
    inputs: list[tuple[str, int, Callable[[Path, int], str]]] = [
        ("check: classes of 40 entries", 5, lambda folder, size: project(folder, size, 40)),
        ("check: entries of one class", 12, lambda folder, size: project(folder, 1, size)),
        ("import: instructions", 10, dockerfile),
        ("inspect: layers of 500 files", 10, lambda folder, size: image(folder, size, size * 500)),
        ("inspect: files in 10 layers", 10_000, lambda folder, size: image(folder, 10, size)),
    ]
    for index, (job, usual, make) in enumerate(inputs):
        compare(job, 3, {str(size): timed(make(work / f"{index}-{size}", size)) for size in (usual, usual * 10, usual * 100)})

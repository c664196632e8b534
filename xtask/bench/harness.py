"""What every job of the benchmark uses: timing, registries on loopback, and the peer's build."""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
SANDCAST = os.environ.get("SANDCAST", f"{ROOT}/target/release/sandcast")
# The options that give `docker run` the conditions of a plain `sandcast run`.
OPTIONS = "--init --network=none --memory=4g --pids-limit=1024 --security-opt=no-new-privileges"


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
            return measure(script.replace("TARGET", "HOST/image:1").replace("HOST", host))

    return run


def docker_push(image: str) -> str:
    return f"docker tag {image} TARGET; docker push -q TARGET; docker rmi TARGET"


def built(project: Path, name: str) -> Any:
    return json.loads(sh(f"{SANDCAST} -C {project} check-image {name} --base bootstrap --json"))["images"][0]


def hand_written(image: Any, more: str = "") -> str:
    """Builds the peer's Dockerfile on the base of one of sandcast's images. BuildKit takes no id as a base."""
    base = image["recipe"]["base"]["digest"]
    return sh(f"sed 's/sqlite3/&{more}/' {ROOT}/xtask/bench/hand-written.dockerfile | DOCKER_BUILDKIT=0 docker build -q --build-arg BASE={base} -")


def bare_image(work: Path) -> Any:
    """The stand-in base with nothing added."""
    (work / "bare/manifests").mkdir(parents=True)
    (work / "bare/manifests/bare.json").write_text('{"from": "debian:12-slim"}')
    sh(f"{SANDCAST} -C {work}/bare render")
    return built(work / "bare", "bare")

"""`serve` through E2B's own SDK: on Docker, on the node of .ci/cluster, and with ten thousand sandboxes in PostgreSQL."""

import importlib
import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import OPTIONS, ROOT, SANDCAST, bare_image, compare, sh, timed

KEY = "e2b_" + "0a" * 20
PORT = 23_456
Contender = Callable[[], tuple[float, float]]


def sdk() -> Any:
    """The SDK's `Sandbox`, which calls only the server of `served`."""
    url = f"http://127.0.0.1:{PORT}"
    os.environ.update(E2B_API_KEY=KEY, E2B_API_URL=url, E2B_SANDBOX_URL=url, E2B_VOLUME_API_URL=url)
    return importlib.import_module("e2b").Sandbox


def with_sdk(job: str, image: str, work: Path, around: str = "") -> None:
    """Runs a job of this file with the Python that has the SDK."""
    python = f"{os.environ['SANDCAST_TEST_TOOLS']}/harnesses/e2b-2.68/bin/python"
    subprocess.run([*around.split(), python, __file__, job, image, work], env={**os.environ, "SANDCAST_HOME": f"{work}/home"}, check=True)


@contextmanager
def served(work: Path, flags: str, port: int = PORT) -> Iterator[int]:
    """Gives the server's process id."""
    (work / "keys").write_text(f"bench {KEY}\n")
    command = [SANDCAST, "-C", "/", "serve", f"--listen=127.0.0.1:{port}", f"--keys={work}/keys", *flags.split()]
    server = subprocess.Popen(command, stdout=subprocess.PIPE)
    try:
        assert server.stdout and server.stdout.readline()
        yield server.pid
    finally:
        server.terminate()
        server.wait()


def peak_megabytes(pid: int) -> float:
    return int(sh(f"grep VmHWM /proc/{pid}/status").split()[1]) * 1024 / 1e6


def call(action: Callable[[], object], rest: float = 0) -> Contender:
    """Times a function, after leaving time for a pool to be filled again."""

    def run() -> tuple[float, float]:
        time.sleep(rest)
        began = time.perf_counter()
        action()
        return time.perf_counter() - began, 0

    return run


def on_docker(image: str, work: Path) -> None:
    sandboxes, made = sdk(), []

    def create() -> Any:
        made.append(sandboxes.create(timeout=3600))
        made[-1].commands.run("true")
        return made[-1]

    with served(work, f"--template base={image} --pool 2") as server:
        first = create()
        compare("create and a first command", 15, {"from a pool": call(create, 1), "docker run": call(lambda: sh(f"docker run --rm {OPTIONS} {image} true"), 1)})
        container = sh(f"docker run --detach {OPTIONS} {image} sleep 600")
        compare("a command", 50, {"the SDK": call(lambda: first.commands.run("true")), "docker exec": timed(f"docker exec {container} true")})
        content = os.urandom(100_000_000)
        (work / "file").write_bytes(content)
        compare("100 MB in", 5, {"the SDK": call(lambda: first.files.write("/tmp/file", content)), "docker cp": timed(f"docker cp {work}/file {container}:/tmp/file")})
        compare("100 MB out", 5, {"the SDK": call(lambda: first.files.read("/tmp/file", format="bytes")), "docker cp": timed(f"docker cp {container}:/tmp/file {work}/out")})
        sh(f"docker rm --force {container}")

        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda _: create(), range(200 - len(made))))
            began = time.perf_counter()
            outputs = list(threads.map(lambda n: made[n % 200].commands.run(f"echo {n}").stdout, range(20_000)))
            wrong = sum(output != f"{n}\n" for n, output in enumerate(outputs))
            print(f"200 sandboxes, 20,000 commands: {time.perf_counter() - began:.0f} s, {wrong} wrong, the server at most {peak_megabytes(server):.0f} MB")
            list(threads.map(lambda sandbox: sandbox.kill(), made))


def on_node(image: str, work: Path) -> None:
    registry = os.environ["SANDCAST_TEST_REGISTRY"]
    os.environ.update(SANDCAST_BACKEND="kubernetes", SANDCAST_REGISTRY=registry, SSL_CERT_FILE=f"{os.environ['SANDCAST_TEST_CLUSTER']}/ca.crt")
    sh(f"{SANDCAST} copy {image} {registry}/peer:1")
    enforcer = subprocess.Popen([sys.executable, ROOT / "xtask/tests/data/policies.py", "default"])
    sandboxes, made = sdk(), []

    def create() -> None:
        made.append(sandboxes.create(timeout=3600))
        made[-1].commands.run("true")

    def new_pod() -> None:
        name = f"peer-{len(made)}"
        sh(f"kubectl run {name} --image {registry}/peer:1 -- sleep 600; kubectl wait --for condition=Ready pod/{name}; kubectl exec {name} -- true")

    with served(work, f"--template base={image} --pool 2"):
        create()
        new_pod()
        compare("create and a first command", 7, {"from a pool": call(create, 2), "a new pod, and kubectl exec": call(new_pod, 5)})
        compare("a command", 30, {
            "the SDK": call(lambda: made[0].commands.run("true")),
            "sandcast exec": timed(f"{SANDCAST} exec {made[0].sandbox_id} --owner bench -- true < /dev/null"),
            "kubectl exec": timed("kubectl exec peer-1 -- true"),
        })
        while made:
            made.pop().kill()

    with served(work, f"--template base={image}"):
        create()
        before = calls_to_api_server()
        for _ in range(5):
            create()
            made.pop().kill()
        calls = calls_to_api_server() - before
        print("calls to the API server for one sandbox's life:", ", ".join(f"{count / 5:g} {kind}" for kind, count in sorted(calls.items())), flush=True)
        made.pop().kill()

    with postgres(work) as url:
        os.environ["SANDCAST_STORE"] = url
        times = [take_over(work, image) for _ in range(3)]
        print(f"from a server's kill until another carries its sandbox's connections: {min(times):.1f} to {max(times):.1f} s")
    enforcer.kill()


def calls_to_api_server() -> Counter[str]:
    """The calls about pods and policies so far, by the API server's own metrics. The kubelet's gets and deletes are among them."""
    calls: Counter[str] = Counter()
    for line in sh("kubectl get --raw /metrics | grep ^apiserver_request_total").splitlines():
        labels = dict(re.findall(r'(\w+)="([^"]*)"', line))
        if labels["resource"] in ("pods", "networkpolicies") and labels["subresource"] in ("", "portforward") and labels["verb"] != "LIST":
            calls[f"{labels['verb']} {labels['resource']} {labels['subresource']}".strip()] += int(line.split()[-1])
    return calls


def take_over(work: Path, image: str) -> float:
    """A command in the sandbox asks its proxy again and again. It notes the time once the second server has answered."""
    flags = f"--template base={image} --allow a.test"
    with served(work, flags) as first:
        sandbox = sdk().create(timeout=600)
        with served(work, flags, PORT + 1):
            ask = "exec 3<> /dev/tcp/127.0.0.1/${http_proxy##*:} && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && read -t 0.2 -u 3"
            watch = f"while ({ask}); do sleep 0.1; done; until ({ask}); do sleep 0.1; done; date +%s.%N > /tmp/answered"
            sandbox.commands.run(watch, background=True, timeout=0)
            time.sleep(3)
            killed_at = time.time()
            os.kill(first, signal.SIGKILL)
            time.sleep(15)
            own = f"{sandbox.sandbox_id} --owner bench"
            answered_at = float(sh(f"{SANDCAST} exec {own} -- cat /tmp/answered < /dev/null"))
            sh(f"{SANDCAST} sandbox remove {own}")
    return answered_at - killed_at


@contextmanager
def postgres(work: Path) -> Iterator[str]:
    """Gives the URL of a database that counts its statements."""
    work.chmod(0o755)
    run = f"cd {work}/pg; setpriv --reuid nobody --regid nogroup --clear-groups $(echo /usr/lib/postgresql/*/bin)"
    sh(f"install -d -o nobody {work}/pg; {run}/initdb --username bench --encoding UTF8 --locale C data")
    sh(f"{run}/pg_ctl -D data -l log -o '-p {PORT + 2} -k . -c shared_preload_libraries=pg_stat_statements' start")
    try:
        yield f"postgres://bench@127.0.0.1:{PORT + 2}/postgres"
    finally:
        sh(f"{run}/pg_ctl -D data -m immediate stop")


def bench_fleet(work: Path, _source: str) -> None:
    """Containers in memory, so that only the servers and the database are measured."""
    count, image = 10_000, bare_image(work)["image"]

    def create(number: int) -> None:
        body = json.dumps({"templateID": "base", "timeout": 3600}).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{PORT + number % 2}/v2/sandboxes", body, {"X-API-KEY": KEY})
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    with postgres(work) as url:
        def statements() -> int:
            return int(sh(f"psql {url} -Atc 'SELECT sum(calls) FROM pg_stat_statements'"))

        sh(f"psql {url} -c 'CREATE EXTENSION pg_stat_statements'")
        os.environ.update(SANDCAST_STORE=url, SANDCAST_HOME=f"{work}/home")
        flags = f"--backend fake --template base={image} --max-sandboxes {count}"
        with served(work, flags) as first, served(work, flags, PORT + 1) as second, ThreadPoolExecutor(8) as threads:
            before, began = statements(), time.perf_counter()
            list(threads.map(create, range(count)))
            seconds, full = time.perf_counter() - began, statements()
            time.sleep(10)
            print(f"{count} sandboxes on two servers: made in {seconds:.0f} s, with {(full - before) / count:.0f} statements for each")
            print(f"  at rest {(statements() - full) / 10:.0f} statements a second; the servers at most {peak_megabytes(first):.0f} and {peak_megabytes(second):.0f} MB")
        del os.environ["SANDCAST_STORE"], os.environ["SANDCAST_HOME"]


def bench_serve(work: Path, _source: str) -> None:
    with_sdk("docker", bare_image(work)["image"], work)


def bench_cluster(work: Path, _source: str) -> None:
    with_sdk("node", bare_image(work)["image"], work, around=f"{ROOT}/.ci/cluster")


if __name__ == "__main__":
    {"docker": on_docker, "node": on_node}[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))

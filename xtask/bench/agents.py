"""A pooled run, and the cost of the proxy."""

import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

from harness import (
    OPTIONS,
    ROOT,
    SANDCAST,
    bare_image,
    built,
    compare,
    measure,
    sh,
    timed,
)

DOWNLOAD_MB = 2000


def serve(listener: socket.socket) -> None:
    """Answers /large with that many zeros, and anything else with 1 MB after two seconds."""

    def answer(client: socket.socket) -> None:
        with client:
            is_large = b"/large" in client.recv(4096)
            megabytes = DOWNLOAD_MB if is_large else 1
            time.sleep(0 if is_large else 2)
            client.sendall(f"HTTP/1.1 200 OK\r\nContent-Length: {megabytes * 10**6}\r\n\r\n".encode())
            block = bytes(10**6)
            for _ in range(megabytes):
                client.sendall(block)

    while True:
        threading.Thread(target=answer, args=[listener.accept()[0]], daemon=True).start()


def rested(script: str) -> Callable[[], tuple[float, float]]:
    """Leaves time for a pool to be filled again."""

    def run() -> tuple[float, float]:
        time.sleep(1.5)
        return measure(script)

    return run


def bench_agent(work: Path, _source: str) -> None:
    image, ours = bare_image(work)["image"], f"SANDCAST_HOME={work}/home {SANDCAST}"
    sh(f"{ours} pool {image} --size 2")
    compare("a pooled run", 15, {"sandcast": rested(f"{ours} run {image} -- true < /dev/null"), "docker run": rested(f"docker run --rm --interactive {OPTIONS} {image} true < /dev/null")})
    sh(f"sleep 2; {ours} pool {image} --size 0")

    start = f"{ours} run {image} FLAGS -- true < /dev/null"
    compare("a start", 15, {
        "no network": timed(start.replace("FLAGS", "")),
        "--allow": timed(start.replace("FLAGS", "--allow a.test")),
        "--secret NAME@HOST": timed("KEY=unused-value " + start.replace("FLAGS", "--secret KEY@a.test")),
        "--allow, over the engine's streams": timed("SANDCAST_RELAY=streams " + start.replace("FLAGS", "--allow a.test")),
    })

    bridge = sh("docker network inspect bridge -f '{{(index .IPAM.Config 0).Gateway}}'")
    listener = socket.create_server((bridge, 0), backlog=500)
    threading.Thread(target=serve, args=[listener], daemon=True).start()
    host = f"files.test:{listener.getsockname()[1]}"
    workstation = built(ROOT, "workstation")["image"]
    run, allow = f"{ours} run {workstation} --add-host files.test:{bridge}", f"--allow {host}"

    def download(command: str) -> Callable[[], tuple[float, float]]:
        return lambda: (float(sh(f"{command} -- curl -sfp -o /dev/null -w '%{{time_total}}' {host}/large < /dev/null")), 0)

    pool = f"{ours} pool {workstation} {allow}"
    sh(f"{pool} --size 1")
    compare(f"a download of {DOWNLOAD_MB} MB, as curl times it", 3, {
        "--network bridge": download(f"{run} --network bridge"),
        "--allow, from a pool": download(f"{run} {allow}"),
        "--allow, over the engine's streams": download(f"SANDCAST_RELAY=streams {run} {allow} --env UNPOOLED=1"),
    })
    sh(f"sleep 2; {pool} --size 0")
    many = f"{run} {allow} -- sh -c 'test $(curl -sp --parallel --parallel-immediate --parallel-max 200 {host}/[1-200] | wc -c) = 200000000' < /dev/null"
    compare("200 connections at once", 3, {"--allow": timed(many), "over the engine's streams": timed(f"SANDCAST_RELAY=streams {many}")})

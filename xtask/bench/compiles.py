"""How much processor time a fresh clone spends compiling before a `cargo xtask` command runs."""

import resource
from pathlib import Path

from harness import ROOT, sh

# The last release that was a single crate.
ONE_CRATE = "1c6381ffbbb22338a0c1e868cfbb944e4d552840"


def processor_seconds(script: str) -> float:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    sh(script)
    return used() - before


def fresh_clone(folder: Path, commit: str) -> None:
    sh(f"git clone -q {ROOT} {folder}; cd {folder}; git checkout -q {commit}; cargo fetch -q --locked")


def bench_compile(work: Path, _source: str) -> None:
    """`check-image --help` compiles what `check-image` does. It runs after `check`, so its time is the sum of both."""
    fresh_clone(work / "old", ONE_CRATE)
    fresh_clone(work / "new", sh(f"git -C {ROOT} rev-parse HEAD"))
    cargo = "env -u CARGO_TARGET_DIR cargo xtask"
    old = processor_seconds(f"cd {work}/old; {cargo} check")
    check = processor_seconds(f"cd {work}/new; {cargo} check")
    check_image = check + processor_seconds(f"cd {work}/new; {cargo} check-image --help")
    print("processor time from a fresh clone")
    for name, seconds in {f"either command at {ONE_CRATE[:7]}": old, "check": check, "check-image": check_image}.items():
        print(f"  {name:34}{seconds:9.0f} s{seconds / old:8.2f}x", flush=True)

"""What goes through the guest: another command, a workspace in and a branch out, its own memory, and pauses."""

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

FOLDERS = 200
FILES_IN_EACH = 100


def make_repository(folder: Path) -> None:
    """A committed and packed repository of 20,000 source files of about 2 kB."""
    for outer in range(FOLDERS):
        (folder / f"module{outer}").mkdir(parents=True)
        for inner in range(FILES_IN_EACH):
            lines = (f"let value_{outer}_{inner}_{line} = compute({line});\n" for line in range(55))
            (folder / f"module{outer}/file{inner}.rs").write_text("".join(lines))
    sh(f"cd {folder}; git init -q; git add -A; git -c user.name=bench -c user.email=bench@localhost -c gc.auto=0 commit -qm first; git gc -q")


def bench_pause(work: Path, _source: str) -> None:
    images = {"the base": bare_image(work)["image"], "the workstation": built(ROOT, "workstation")["image"]}
    ours = f"SANDCAST_HOME={work}/home {SANDCAST}"

    def after(before: str, script: str) -> Callable[[], tuple[float, float]]:
        def run() -> tuple[float, float]:
            sh(f"{before}; sleep 0.5")
            return measure(script)

        return run

    change = f"{ours} exec one -- sh -c 'date +%N > /tmp/file' < /dev/null"
    for name, image in images.items():
        sh(f"{ours} sandbox create {image} --name one")
        compare(f"after a small change to {name}", 7, {
            "a plain run": after("true", f"{ours} run {image} -- true < /dev/null"),
            "pause": after(change, f"{ours} sandbox pause one"),
            "resume": after("true", f"{ours} sandbox resume one"),
            "fork": after(f"{change}; {ours} sandbox remove two || true", f"{ours} sandbox fork one --name two"),
        })
        sh(f"{ours} sandbox remove one; {ours} sandbox remove two")

    # An agent that does nothing, in a repository with a set-up, so that only sandcast's own start is timed.
    (work / "home/agents").mkdir()
    (work / "home/agents/idle.toml").write_text('key = "KEY"\nurl = "https://a.test"\ncommand = ["true"]\nstart = ["{prompt}"]\n')
    (work / "app").mkdir()
    (work / "app/requirements.txt").write_text("idna==3.10\n")
    sh(f"cd {work}/app; git init -q; git add -A; git -c user.name=bench -c user.email=bench@localhost commit -qm first")
    # By its name, as a real base is given. `--base bootstrap` would ask apt for its mirror at every start.
    base = images["the base"]
    agent = f"KEY=unused-value {ours} -C {work}/app agent idle go --yes --detach --base {base} --name one --branch b$$"
    remove = f"KEY=unused-value {ours} sandbox remove one"
    sh(agent)
    compare("until an agent's first command has started", 9, {
        "docker run": timed(f"docker run --rm {OPTIONS} {base} true"),
        "sandcast agent": after(remove, agent),
    })
    sh(f"{remove}; {ours} prune --keep 0s --yes")


def bench_sandbox(work: Path, _source: str) -> None:
    image = bare_image(work)["image"]
    ours = f"SANDCAST_HOME={work}/home {SANDCAST}"

    sh(f"{ours} run {image} --detach --id idle --allow a.test -- sleep 600")
    container = sh("docker ps --quiet --filter label=sandcast.run=idle")
    compare("another command in a running sandbox", 30, {
        "sandcast exec": timed(f"{ours} exec idle -- true < /dev/null"),
        "docker exec": timed(f"docker exec --interactive {container} true < /dev/null"),
    })
    resident = sh(f"{ours} exec idle -- grep VmRSS /proc/1/status").split()[1]
    print(f"the guest after that, idle: {int(resident) / 1000:.1f} MB resident")
    sh(f"{ours} stop idle")

    make_repository(work / "app")
    edit = "sh -c 'echo more >> /workspace/module0/file0.rs'"
    copy_and_start = f"id=$(docker create {OPTIONS} {image} {edit}); docker cp {work}/app $id:/workspace; docker start --attach $id"
    compare("20,000 files in, one line changed, a branch out", 5, {
        "sandcast": timed(f"{ours} run {image} --workspace {work}/app --branch b$$ -- {edit} < /dev/null"),
        "docker cp, start and rm": timed(f"{copy_and_start}; docker rm $id"),
    })

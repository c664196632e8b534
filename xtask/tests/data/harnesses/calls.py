"""Makes every call of the installed E2B SDK, with its `sync` or its `async` client. An older SDK lacks some."""

import asyncio
import datetime
import importlib.metadata
import inspect
import io
import pathlib
import sys
import time
import urllib.error
import urllib.request

import e2b

IS_ASYNC = sys.argv[1] == "async"
Sandbox, Template = (e2b.AsyncSandbox, e2b.AsyncTemplate) if IS_ASYNC else (e2b.Sandbox, e2b.Template)
MINOR = int(importlib.metadata.version("e2b").split(".")[1])


async def go(value):
    return await value if inspect.isawaitable(value) else value


async def fails(kind, words, call):
    try:
        await go(call())
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__} with {words!r}")


async def until(holds):
    deadline = time.monotonic() + 30
    while not await holds():
        assert time.monotonic() < deadline, "waited in vain"
        await asyncio.sleep(0.05)


async def sh(sandbox, command, **options):
    return (await go(sandbox.commands.run(command, **options))).stdout


async def commands(sandbox):
    assert await sh(sandbox, "echo $OF_SANDBOX $OWN $USER $PWD", envs={"OWN": "b"}) == "first b user /home/user\n"
    assert await sh(sandbox, "id -un; pwd", user="nobody", cwd="/tmp") == "nobody\n/tmp\n"
    assert len(await sh(sandbox, "head -c 3000000 /dev/zero")) == 3_000_000
    errors = []
    await fails(e2b.CommandExitException, "3", lambda: sandbox.commands.run("echo ü >&2; exit 3", on_stderr=errors.append))
    assert errors == ["ü\n"]
    await fails(e2b.InvalidArgumentException, "not a folder", lambda: sandbox.commands.run("true", cwd="/none"))
    await fails(Exception, "--sudo", lambda: sandbox.commands.run("true", user="root"))
    await fails(Exception, "", lambda: sandbox.commands.run("sleep 100", timeout=0.5))

    cat = await go(sandbox.commands.run("echo $$; read line; echo $line", background=True, stdin=True))
    assert any(one.pid == cat.pid and one.args[-1].startswith("echo") for one in await go(sandbox.commands.list()))
    await go(sandbox.commands.send_stdin(cat.pid, "typed\n"))
    assert (await go(cat.wait())).stdout == f"{cat.pid}\ntyped\n"
    if MINOR >= 31:
        cat = await go(sandbox.commands.run("cat", background=True, stdin=True))
        if MINOR >= 68 and IS_ASYNC:
            stream = sandbox.commands.stream_input(cat.pid)
            await go(stream.send("ab"))
            await go(stream.close())
        elif MINOR >= 68:
            sandbox.commands.stream_input(cat.pid, ["a", b"b"])
        await go(sandbox.commands.close_stdin(cat.pid))
        assert (await go(cat.wait())).stdout == ("ab" if MINOR >= 68 else "")

    left = await go(sandbox.commands.run("read line; echo $line", background=True, stdin=True))
    await go(left.disconnect())
    joined = await go(sandbox.commands.connect(left.pid))
    await go(sandbox.commands.send_stdin(left.pid, "again\n"))
    assert (await go(joined.wait())).stdout == "again\n"
    sleeper = await go(sandbox.commands.run("sleep 100", background=True))
    assert await go(sandbox.commands.kill(sleeper.pid))
    await fails(e2b.CommandExitException, "137", sleeper.wait)
    assert not await go(sandbox.commands.kill(999_999))
    await fails(e2b.NotFoundException, "", lambda: sandbox.commands.connect(999_999))
    assert await go(sandbox.commands.list()) == []


async def terminal(sandbox):
    shown = []
    pty = await go(sandbox.pty.create(e2b.PtySize(rows=24, cols=80), **({"on_data": shown.append} if IS_ASYNC else {})))
    await go(sandbox.pty.resize(pty.pid, e2b.PtySize(rows=40, cols=100)))
    await go(sandbox.pty.send_stdin(pty.pid, b"stty size; exit\n"))
    await go(pty.wait() if IS_ASYNC else pty.wait(on_pty=shown.append))
    assert b"40 100" in b"".join(shown), shown


async def files(sandbox):
    files = sandbox.files
    assert (await go(files.write("new/a b.txt", "ü\n"))).path == "/home/user/new/a b.txt"
    assert await go(files.read("~/new/a b.txt")) == "ü\n"
    noise = bytes(range(256)) * 20_000
    await go(files.write_files([{"path": "/tmp/x/one", "data": io.BytesIO(noise)}, {"path": "/tmp/x/empty", "data": ""}]))
    await go(files.write("/tmp/x/packed", noise, gzip=True, use_octet_stream=True))
    for name, content in [("one", noise), ("packed", noise), ("empty", b"")]:
        assert await go(files.read(f"/tmp/x/{name}", format="bytes")) == content
    assert await go(files.make_dir("/tmp/x/deep/er")) and not await go(files.make_dir("/tmp/x/deep/er"))
    assert [entry.name for entry in await go(files.list("/tmp/x", depth=2))] == ["deep", "er", "empty", "one", "packed"]
    moved = await go(files.rename("/tmp/x/one", "/tmp/y/two"))
    assert (moved.name, moved.size, moved.owner, moved.mode, moved.permissions) == ("two", len(noise), "user", 0o644, "-rw-r--r--")
    await sh(sandbox, "ln -s /tmp/y/two /tmp/link")
    assert (await go(files.get_info("/tmp/link"))).symlink_target == "/tmp/y/two"
    await go(files.remove("/tmp/x"))
    assert not await go(files.exists("/tmp/x")) and await go(files.exists("/tmp/y"))
    await fails(e2b.NotFoundException, "/none", lambda: files.read("/none"))
    await fails(e2b.InvalidArgumentException, "directory", lambda: files.read("/tmp"))
    await fails(Exception, "denied", lambda: files.write("/etc/passwd", ""))
    await fails(Exception, "--sudo", lambda: files.read("/etc/shadow", user="root"))
    if MINOR >= 31:
        await go(files.write("/tmp/tagged", "", metadata={"kind": "note"}))
        assert (await go(files.get_info("/tmp/tagged"))).metadata == {"kind": "note"}

    seen = []
    watch = await go(files.watch_dir("/tmp/y", recursive=True, **({"on_event": seen.append} if IS_ASYNC else {})))
    await go(files.write("/tmp/y/sub/file", "a"))
    await go(files.remove("/tmp/y/two"))

    async def has_seen():
        seen.extend([] if IS_ASYNC else watch.get_new_events())
        return {("sub/file", "create"), ("two", "remove")} <= {(event.name, event.type.value) for event in seen}

    await until(has_seen)
    await go(watch.stop())

    upload = urllib.request.Request(sandbox.upload_url("/tmp/signed"), b"by URL", {"Content-Type": "application/octet-stream"})
    await asyncio.to_thread(urllib.request.urlopen, upload)
    url = sandbox.download_url("/tmp/signed", use_signature_expiration=60)
    assert (await asyncio.to_thread(urllib.request.urlopen, url)).read() == b"by URL"
    write_by_reader = urllib.request.Request(url, upload.data, upload.headers)
    expired = sandbox.download_url("/tmp/signed", use_signature_expiration=-5)
    for wrong in [url.replace("signed", "link"), expired, upload.full_url, write_by_reader]:
        await fails(urllib.error.HTTPError, "401", lambda wrong=wrong: urllib.request.urlopen(wrong))


async def life(sandbox, mark):
    info = await go(sandbox.get_info())
    assert (info.state.value, info.metadata, info.template_id, info.memory_mb) == ("running", mark, "base", 4096)
    await go(sandbox.set_timeout(1000))
    assert (await go(sandbox.get_info())).end_at > info.end_at + datetime.timedelta(seconds=600)
    assert (await go(sandbox.get_metrics()))[-1].mem_used > 0

    counter = await go(sandbox.commands.run("while :; do echo >> /tmp/count; sleep 0.05; done", background=True, timeout=0))
    await go(counter.disconnect())
    await go(sandbox.pause())
    assert not await go(sandbox.is_running())
    second = await go(Sandbox.create(metadata=mark))
    pages = Sandbox.list(e2b.SandboxQuery(metadata=mark), limit=1)
    listed = await go(pages.next_items()) + await go(pages.next_items())
    assert [one.sandbox_id for one in listed] == [second.sandbox_id, sandbox.sandbox_id] and not pages.has_next
    paused = await go(Sandbox.list(e2b.SandboxQuery(metadata=mark, state=[e2b.SandboxState.PAUSED])).next_items())
    assert [one.sandbox_id for one in paused] == [sandbox.sandbox_id]
    assert await go(second.kill()) and not await go(Sandbox.kill(second.sandbox_id)) and not await go(second.is_running())
    await fails(e2b.NotFoundException, "", lambda: Sandbox.connect(second.sandbox_id))
    await fails(Exception, "not found", lambda: second.commands.run("true"))
    sandbox = await go(Sandbox.connect(sandbox.sandbox_id))
    assert await go(sandbox.commands.kill(counter.pid))

    snapshot = await go(sandbox.create_snapshot())
    assert [one.snapshot_id for one in await go(sandbox.list_snapshots().next_items())] == [snapshot.snapshot_id]
    restored = await go(Sandbox.create(snapshot.snapshot_id))
    assert await go(restored.files.read("/tmp/signed")) == "by URL"
    await go(restored.kill())
    assert await go(Sandbox.delete_snapshot(snapshot.snapshot_id)) and not await go(Sandbox.delete_snapshot(snapshot.snapshot_id))
    if MINOR >= 31:
        await go(sandbox.update_network({"allow_internet_access": False}))
        await fails(e2b.SandboxException, "only narrow", lambda: sandbox.update_network({"allow_out": ["example.com"]}))
    if MINOR >= 68:
        forks = await go(sandbox.fork(count=2))
        for fork in forks:
            assert await sh(fork, "cat /tmp/signed; echo $OF_SANDBOX") == "by URLfirst\n"
            await go(fork.kill())
        assert len(forks) == 2
        await go(sandbox.set_paused_retention(3600))
        assert await go(sandbox.pause(mode="filesystem")) and not await go(sandbox.pause())
        await go(sandbox.connect())
        assert await sh(sandbox, "cat /tmp/signed; echo $OF_SANDBOX") == "by URLfirst\n"
        await fails(Exception, "volumes", lambda: (e2b.AsyncVolume if IS_ASYNC else e2b.Volume).create("data"))
    await fails(e2b.SandboxException, "code interpreter", lambda: Sandbox.create("code-interpreter-v1"))


async def templates():
    name = f"own-{MINOR}-{sys.argv[1]}"
    pathlib.Path("app").mkdir(exist_ok=True)
    pathlib.Path("app/a b").write_text("copied")
    steps = Template(file_context_path=".").from_image(sys.argv[2]).set_user("builder").set_workdir("/srv/app").set_envs({"A": "$(1) '2'"})
    built = await go(Template.build(steps.copy("app", ".").run_cmd('echo "$A" > made').set_start_cmd("touch up", "test -e up"), name))
    sandbox = await go(Sandbox.create(f"{name}:{built.build_id}"))
    assert await sh(sandbox, "cat 'a b' made up; stat -c %U 'a b'; pwd") == "copied$(1) '2'\nbuilder\n/srv/app\n"
    await go(sandbox.kill())
    assert await go(Template.exists(name)) and not await go(Template.exists("none"))
    await go(Template.assign_tags(name, ["one", "two"]))
    await go(Template.remove_tags(name, "one"))
    assert [tag.tag for tag in await go(Template.get_tags(name))] == ["default", "two"]
    await fails(e2b.BuildException, "--build-from", lambda: Template.build(Template().from_image("docker-archive:/etc/passwd"), name))
    if MINOR >= 68:
        failing = Template().from_template(name).run_cmd("true").run_cmd("echo $((6 * 7)) >&2; exit 7")
        await fails(e2b.BuildException, "failed:\n42\nstep 2 failed with exit code: 7", lambda: Template.build(failing, name))
        at_home = Template(file_context_path=".").from_template("base").copy("app", ".").run_cmd("pwd > ran")
        await go(Template.build(at_home.set_start_cmd("pwd > started", "test -s started"), f"{name}-home"))
        sandbox = await go(Sandbox.create(f"{name}-home"))
        assert await sh(sandbox, "cat ran started; pwd; cat 'a b'") == "/home/user\n" * 3 + "copied"
        await go(sandbox.kill())
        assert (await go(Template.get_info(name))).names == [name]
        assert len(await go(Template.list_builds(name).next_items())) == 3
        assert {"base", name} <= {one.names[0] for one in await go(Template.list().next_items())}
        assert await go(Template.delete(name)) and not await go(Template.exists(name))


async def main():
    mark = {"of the test": f"{MINOR} & {sys.argv[1]}=100%"}
    sandbox = await go(Sandbox.create(envs={"OF_SANDBOX": "first"}, metadata=mark))
    assert await go(sandbox.is_running())
    await commands(sandbox)
    await terminal(sandbox)
    await files(sandbox)
    await life(sandbox, mark)
    await go(sandbox.kill())
    await templates()
    print("every call holds")


asyncio.run(main())

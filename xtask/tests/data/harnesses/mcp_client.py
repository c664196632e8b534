"""Uses each tool of the MCP server that the arguments start, in a repository with the file `a`."""

import asyncio
import os
import sys

import mcp


async def main():
    server = mcp.StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))
    async with mcp.stdio_client(server) as streams, mcp.ClientSession(*streams) as session:
        await session.initialize()

        async def call(tool, **arguments):
            result = await session.call_tool(tool, arguments)
            assert not result.is_error, result
            return result.structured_content

        async def refusal(tool, **arguments):
            try:
                result = await session.call_tool(tool, arguments)
            except mcp.MCPError as error:
                return str(error)
            assert result.is_error, result
            return result.content[0].text

        tools = {tool.name for tool in (await session.list_tools()).tools}
        assert tools == {"create", "exec", "read_file", "write_file", "changes", "sync", "fork", "list", "remove"}, tools
        assert "unknown field" in await refusal("create", allow=["*"])
        name = (await call("create"))["name"]
        assert await call("exec", sandbox=name, command="cat a; echo $TOKEN >&2; exit 3") == {"exitCode": 3, "stdout": "a\n", "stderr": "***\n"}
        long = (await call("exec", sandbox=name, command="seq 100000"))["stdout"]
        assert long.startswith("1\n") and long.endswith("100000\n") and "sandcast cut" in long and len(long) < 31_000
        slow = await call("exec", sandbox=name, command="sleep 100", timeout=1)
        assert slow["exitCode"] == 124 and "longer `timeout`" in slow["notes"]

        await call("write_file", sandbox=name, path="-new/$(b) ü", content="b\n")
        assert (await call("read_file", sandbox=name, path="-new/$(b) ü"))["content"] == "b\n"
        await call("write_file", sandbox=name, path="~/own", content="c")
        assert (await call("exec", sandbox=name, command="sleep 1.2; cat ~/own", timeout=0))["stdout"] == "c"
        assert "ls -l" in await refusal("read_file", sandbox=name, path="none")
        assert (await call("changes", sandbox=name))["files"] == [{"path": "-new/$(b) ü", "status": "added"}]
        assert (await call("sync", sandbox=name))["branch"] == f"sandcast/{name}"
        twin = (await call("fork", sandbox=name))["name"]
        assert {one["name"] for one in (await call("list"))["sandboxes"]} == {name, twin}
        await call("remove", sandbox=twin)
        for unknown in [twin, "of-the-user"]:
            assert "call `list`" in await refusal("exec", sandbox=unknown, command="true")
        print(name)


asyncio.run(main())

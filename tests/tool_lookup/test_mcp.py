import sys

import pytest
from mcp import Client, StdioServerParameters, types
from mcp.server.lowlevel import Server

from orchestra import OrchestraError, ToolLookup
from orchestra.tools import mcp_tools

pytestmark = pytest.mark.anyio

CALCULATOR = '''
from mcp.server import MCPServer

server = MCPServer("calculator")

@server.tool()
def divide(a: float, b: float) -> float:
    """Divide one number by another."""
    return a / b

server.run()
'''


def paged(pages, asked):
    """`pages` maps a cursor to a tool's name and the next cursor."""

    async def list_tools(ctx, params):
        asked.append(params and params.cursor)
        name, following = pages[asked[-1]]
        tool = types.Tool(name=name, input_schema={"type": "object"})
        return types.ListToolsResult(tools=[tool], next_cursor=following)

    return Server("paged", on_list_tools=list_tools)


async def test_a_server_in_another_process_is_listed_looked_up_and_called(ask):
    command = StdioServerParameters(command=sys.executable, args=["-c", CALCULATOR])
    async with Client(command) as client:
        lookup = ToolLookup(await mcp_tools("maths", client))
        tool = lookup.catalog[(await ask(lookup, "What is 6 divided by 3?")).tools[0].name]
        assert (tool.name, tool.required) == ("maths__divide", ["a", "b"])
        assert await tool.call({"a": 6, "b": 3}) == {"result": 2}
        with pytest.raises(OrchestraError, match="'divide' failed"):
            await tool.call({"a": 1, "b": 0})


async def test_every_page_is_read():
    pages = {None: ("a", "2"), "2": ("b", ""), "": ("c", None)}
    async with Client(paged(pages, [])) as client:
        assert [tool.name for tool in await mcp_tools("s", client)] == ["s__a", "s__b", "s__c"]


async def test_a_repeated_cursor_ends_the_listing(caplog):
    asked = []
    async with Client(paged({None: ("a", "x"), "x": ("b", "y"), "y": ("c", "x")}, asked)) as client:
        assert len(await mcp_tools("s", client)) == 3
    assert asked == [None, "x", "y"]
    assert "repeated a cursor" in caplog.text


async def test_one_name_on_two_servers_stays_two_tools(ask):
    tools = []
    for server in ("github", "jira"):
        async with Client(paged({None: ("create_issue", None)}, [])) as client:
            tools += await mcp_tools(server, client)
    lookup = ToolLookup(tools)
    assert len((await ask(lookup, "create_issue")).tools) == 2
    assert (await ask(lookup, "create_issue in Jira")).tools[0].name == "jira__create_issue"

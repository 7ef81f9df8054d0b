"""`orchestra mcp`: the sub-agents over MCP, or a gateway to other MCP servers."""

from __future__ import annotations

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import anyio
import typer

from orchestra.catalog import builtin_agents
from orchestra.cli.common import DeepModelOption, ModelOption, new_app, read_text
from orchestra.cli.run import RoutesOption, ToolsOption, read_routes, read_tools
from orchestra.http.listening import listen, url_of
from orchestra.mcp.config import read_servers
from orchestra.mcp.folders import Folders
from orchestra.mcp.sub_agents import SubAgents
from orchestra.mcp.toolset import Toolset
from orchestra.runtime import Orchestra
from orchestra.server.launch import require_extra
from orchestra.server.options import KEY_VARIABLE, Access
from orchestra_engine.errors import InputError
from orchestra_engine.settings import read_settings

RUN_SECONDS = 600.0
CALL_SECONDS = 1800.0
"""How long a fronted server may stay silent in a call. Claude Code allows its servers the same."""

app = new_app()


@app.command()
def mcp(
    gateway: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Front the servers in this mcpServers JSON instead."),
    ] = None,
    root: Annotated[
        list[Path] | None,
        typer.Option(help="A folder whose files may be read. Repeatable. Default: this one."),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Serve streamable HTTP, not stdio.")
    ] = None,
    host: Annotated[
        str, typer.Option(help=f"Any but a loopback address needs a key in {KEY_VARIABLE}.")
    ] = "127.0.0.1",
    model: ModelOption = "default",
    deep_model: DeepModelOption = "default",
    tools: ToolsOption = None,
    routes: RoutesOption = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            min=0.1,
            help=f"Seconds for a sub-agent ({RUN_SECONDS:g}), or of a fronted server's silence "
            f"({CALL_SECONDS:g}).",
        ),
    ] = None,
) -> None:
    """Offer the sub-agents over MCP, or front other servers with find_tools and call_tool."""
    if gateway is not None and (root or tools or routes):
        raise InputError("--root, --tools and --routes do not apply to --gateway. Leave them out.")
    if port is None and "-" in (gateway, tools, routes):
        raise InputError("stdin carries the protocol, so no file can be read from it. Give a path.")
    require_extra("mcp")
    access = Access(host=host, api_key=read_settings().api_key)
    if gateway is None:
        agents = builtin_agents(tools=read_tools(tools), routes=read_routes(routes))
        folders = Folders(root or _default_roots())
    else:
        servers = read_servers(read_text(gateway), gateway)

    async def main() -> None:
        from orchestra.mcp import serving
        from orchestra.mcp.gateway import Gateway
        from orchestra.server.guards import Guard

        # A gateway sits in a coding agent's path, so it loads a model only if one is named.
        fast = "none" if gateway is not None and model == "default" else model
        orchestra = Orchestra(fast, deep_model, store=True)
        toolset: Toolset = (
            SubAgents(orchestra, agents, folders, timeout or RUN_SECONDS)
            if gateway is None
            else Gateway(orchestra, servers, timeout or CALL_SECONDS)
        )
        if port is None:
            return await serving.serve_stdio(toolset)
        with listen(host, port) as listener:
            url = url_of(*listener.getsockname()[:2])
            print(f"Ready. The MCP server is at {url}{serving.PATH}", file=sys.stderr, flush=True)
            await serving.serve_http(toolset, listener, partial(Guard, access=access))

    anyio.run(main)


def _default_roots() -> list[Path]:
    """Returns the working folder as the only root, or no root if it is or contains the home folder.

    Desktop clients start servers in `/` or the home folder, which no one means to expose.
    """
    return [] if Path.home().resolve().is_relative_to(Path.cwd()) else [Path.cwd()]

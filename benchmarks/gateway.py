"""What the MCP gateway saves, and how often it finds the tool: `python -m benchmarks.gateway`.

The chores' tool list is served by a stand-in over stdio, and `orchestra mcp --gateway` is asked
through the SDK's client. Tokens are those of compact JSON, counted with the budget's tokenizer.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import anyio
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.types import ListToolsResult

from orchestra_agents.tool_lookup.mcp import list_definitions, wire_json
from orchestra_engine.hub import BUDGET_TOKENIZER, load_tokenizer

DATA = Path(__file__).parents[2] / "shared" / "data"


def definitions(data: Path) -> list[dict[str, Any]]:
    functions = [tool["function"] for tool in json.loads((data / "chores/tools.json").read_text())]
    return [
        {"name": f["name"], "description": f["description"], "inputSchema": f["parameters"]}
        for f in functions
    ]


async def stand_in(data: Path) -> None:
    async def list_tools(*request: Any) -> ListToolsResult:
        return ListToolsResult.model_validate({"tools": definitions(data)})

    server = Server("chores", on_list_tools=list_tools)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


async def measure(data: Path, folder: Path) -> None:
    arguments = ["-m", "benchmarks.gateway", "--data", str(data), "--stand-in"]
    servers = {"chores": {"command": sys.executable, "args": arguments}}
    (file := folder / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    command = StdioServerParameters(
        command=str(Path(sys.executable).with_name("orchestra")),
        args=["mcp", "--gateway", str(file)],
        env=os.environ | {"ORCHESTRA_DATA_DIR": str(folder)},
    )
    lines = (data / "chores/tool-requests.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    async with stdio_client(command) as streams, ClientSession(*streams) as session:
        await session.initialize()
        offered = await list_definitions("gateway", session)

        async def find(query: str) -> dict[str, Any]:
            result = await session.call_tool("find_tools", {"query": query})
            return dict(wire_json(result)["structuredContent"])

        with anyio.fail_after(300):
            while not (await find("list files"))["tools"]:
                await anyio.sleep(1)
        found = [await find(row["query"]) for row in rows]
    report(definitions(data), offered, list(zip(rows, found, strict=True)))


def report(direct: list[Any], offered: list[Any], searches: list[tuple[Any, Any]]) -> None:
    tokenizer = load_tokenizer(BUDGET_TOKENIZER)

    def tokens(value: object) -> int:
        return len(tokenizer.encode(json.dumps(value, separators=(",", ":"))).ids)

    def is_among(row: Any, found: Any, count: int) -> bool:
        names = {tool["name"].removeprefix("chores__") for tool in found["tools"][:count]}
        return not names.isdisjoint([row["tool"], *row["also"]])

    search = statistics.mean(tokens(found) for _, found in searches)
    print(
        f"{len(direct)} definitions: {tokens(direct):,} tokens. The gateway's: {tokens(offered):,}."
    )
    print(f"A search adds {search:,.0f} on average.")
    for label, part in (("all rows", searches), ("odd rows", searches[1::2])):
        fitting = [(row, found) for row, found in part if row["tool"]]
        others = [found for row, found in part if not row["tool"]]
        first, five = (sum(is_among(*pair, count) for pair in fitting) for count in (1, 5))
        print(
            f"{label}: of {len(fitting)} with a tool, first {first}, in five {five}, said to fit "
            f"{sum(found['fits'] for _, found in fitting)}; of {len(others)} without, said to fit "
            f"{sum(found['fits'] for found in others)}."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--stand-in", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.stand_in:
        anyio.run(stand_in, options.data)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            anyio.run(measure, options.data.resolve(), Path(scratch))

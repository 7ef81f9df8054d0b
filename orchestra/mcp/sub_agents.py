"""Offers agents as MCP tools, which accept a file's path in place of its content."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

import anyio.to_thread

from orchestra.mcp.folders import Folders
from orchestra.mcp.toolset import Json, Progress, Toolset, json_result
from orchestra.runtime import Orchestra
from orchestra_agents.agent import Agent
from orchestra_agents.coding.transcripts.decoding import decode
from orchestra_engine.errors import InputError

# The inputs that can be large, and how each is made from a file's text. An agent's first one is
# given as `path`, and any other as `NAME_path`.
_FILE_INPUTS: dict[str, Callable[[str], Any]] = {
    "text": str,
    "messages": str,
    "source": str,
    "transcript": lambda text: decode(text, []),
    "tools": json.loads,
    "value": json.loads,
    "schema": json.loads,
}
# Left out of results, since it would return everything that was compacted away.
_WITHHELD_OUTPUT = "omitted"


class SubAgents(Toolset):
    def __init__(
        self,
        orchestra: Orchestra,
        agents: Mapping[str, Agent[Any, Any]],
        folders: Folders,
        timeout: float,
    ) -> None:
        self._orchestra, self._agents = orchestra, agents
        self._folders, self._timeout = folders, timeout
        self._paths: dict[str, dict[str, str]] = {}
        self.instructions = (
            "Fast local helpers for chores. Give a large file by its path, and it stays out of "
            f"your context. Folders that can be read: {folders}."
        )
        self.definitions = [self._define(name, agent) for name, agent in agents.items()]

    def running(self) -> AbstractAsyncContextManager[object]:
        return self._orchestra

    async def _call(self, name: str, arguments: Json, progress: Progress) -> Json:
        agent = self._agents[name]
        task = await anyio.to_thread.run_sync(
            lambda: agent.parse(self._with_files(name, arguments))
        )
        result = await self._orchestra.run(agent, task, timeout=self._timeout)
        output = agent.dump(result.output)
        output.pop(_WITHHELD_OUTPUT, None)
        return json_result(output)

    def _define(self, name: str, agent: Agent[Any, Any]) -> Json:
        schema = _object_schema(agent.input_adapter.json_schema())
        inputs = [field for field in _FILE_INPUTS if field in schema["properties"]]
        paths = {f"{field}_path" if index else "path": field for index, field in enumerate(inputs)}
        self._paths[name] = paths
        for argument, field in paths.items():
            about = f"A file to read in place of `{field}`."
            schema["properties"][argument] = {"type": "string", "description": about}
        schema["required"] = [field for field in schema.get("required", ()) if field not in inputs]
        return {
            "name": name,
            "description": " ".join(
                filter(None, [agent.description, schema.pop("description", "")])
            ),
            "inputSchema": schema,
            "annotations": {"readOnlyHint": True, "openWorldHint": False},
        }

    def _with_files(self, name: str, arguments: Json) -> Json:
        given = dict(arguments)
        for argument, field in self._paths[name].items():
            if (path := given.pop(argument, None)) in (None, ""):
                continue
            if given.get(field) not in (None, ""):
                raise InputError(f"Both {argument} and {field} are given. Give one of them.")
            text = self._folders.read(path)
            try:
                given[field] = _FILE_INPUTS[field](text)
            except (json.JSONDecodeError, RecursionError) as error:
                raise InputError(f"{path} is not JSON ({error}). Mend it.") from error
        return given


def _object_schema(schema: Json) -> Json:
    """Reduces an agent's input schema to an object schema without titles.

    MCP accepts only an object, while some agents also take a bare string. Titles cost tokens.
    """
    definitions = schema.pop("$defs", {})
    if "anyOf" in schema:
        reference = next(option["$ref"] for option in schema["anyOf"] if "$ref" in option)
        schema = definitions.pop(reference.rpartition("/")[2])
    for part in (schema, *schema["properties"].values()):
        part.pop("title", None)
    return schema | ({"$defs": definitions} if definitions else {})

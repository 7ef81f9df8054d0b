"""The servers that a gateway fronts, from the `mcpServers` JSON that clients use."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from orchestra_engine.errors import InputError
from orchestra_engine.settings import read_settings

MAX_SERVERS = 200
CHAIN_VARIABLE = "ORCHESTRA_MCP_GATEWAYS"
"""The variable that lists the config files of the gateways above this process.

It stops endless recursion, since a client's file may list the gateway itself.
"""

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_OUR_KEYS = ("ORCHESTRA_API_KEY", "ORCHESTRA_API_KEYS")


def _expanded(text: str) -> str:
    def value_of(match: re.Match[str]) -> str:
        value: str | None = os.environ.get(match[1]) or match[2]
        if value is None and match[1] not in os.environ:
            raise ValueError(f"the variable {match[1]} is not set")
        return value or ""

    return _VARIABLE.sub(value_of, text)


Expanded = Annotated[str, AfterValidator(_expanded)]


class ServerEntry(BaseModel):
    """One server in an MCP client's configuration. Any other settings in it are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: str | None = None
    command: Expanded | None = None
    args: list[Expanded] = []
    env: dict[str, Expanded] = Field({}, repr=False)
    cwd: Expanded | None = None
    url: Expanded | None = Field(None, validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, Expanded] = Field({}, repr=False)
    timeout: float = Field(0, ge=0)
    """A call's time limit in milliseconds. Some clients mean seconds, so it never lowers ours."""

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give a command or a url")
        return self


def read_servers(text: str, file: str) -> dict[str, ServerEntry]:
    """Parses the enabled servers, keyed by the name that prefixes their tools.

    A server's command inherits this process's environment, except for Orchestra's API keys.
    """
    chain = read_settings().mcp_gateways.splitlines()
    if os.path.realpath(file) in chain:
        raise InputError(f"{file} lists its own gateway. Keep the fronted servers in another file.")
    inherited = {name: value for name, value in os.environ.items() if name not in _OUR_KEYS}
    inherited[CHAIN_VARIABLE] = "\n".join([*chain, os.path.realpath(file)])
    servers: dict[str, ServerEntry] = {}
    for name, settings in _listed(text, file).items():
        if isinstance(settings, Mapping) and (
            settings.get("disabled") or settings.get("enabled") is False
        ):
            continue
        try:
            entry = ServerEntry.model_validate(settings)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, (name, *fault["loc"])))
            reason = fault["msg"].removeprefix("Value error, ")
            raise InputError(f"{file} is wrong at {place:.200}: {reason}. Mend it.") from None
        # With no `__` in a prefix, two servers' tools cannot come to share a name.
        prefix = re.sub(r"[\s_]+", "_", name).strip("_")
        if not prefix or prefix in servers:
            raise InputError(f"The name {name!r:.80} in {file} is blank or taken. Rename it.")
        servers[prefix] = entry.model_copy(update={"env": inherited | entry.env})
    if not 0 < len(servers) <= MAX_SERVERS:
        raise InputError(f"{file} enables {len(servers)} servers. List 1 to {MAX_SERVERS}.")
    return servers


def _listed(text: str, file: str) -> Mapping[str, Any]:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not JSON ({error}). Mend it.") from error
    listed = data.get("mcpServers", data.get("servers")) if isinstance(data, dict) else None
    if not isinstance(listed, dict):
        raise InputError(
            f'{file} lists no servers. Write {{"mcpServers": {{"NAME": {{"command": …}}}}}}.'
        )
    return listed

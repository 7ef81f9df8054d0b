"""What a release offered keeps working. Additions pass; see `record.py` for the next release."""

import json
from pathlib import Path

import pytest

from tests.released import surface
from tests.server.harness import thread_server

RELEASED = json.loads((Path(__file__).parent / "0.1.0" / "surface.json").read_bytes())
ROUTES = """
    POST /v1/chat/completions, POST /v1/completions, POST /v1/fim/completions, POST /v1/read,
    POST /v1/traces, POST /v1/agents/compactor, POST /v1/agents/router, POST /v1/agents/summarizer,
    POST /v1/agents/tool-lookup, POST /v1/agents/validator, GET /v1/agents, GET /v1/models,
    GET /v1/models/default, GET /healthz, GET /metrics, GET /openapi.json, GET /
"""


@pytest.mark.parametrize("module", surface.MODULES)
def test_names_and_signatures(module):
    assert surface.breaks(RELEASED["names"][module], surface.names(module)) == []


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_commands_and_flags(command):
    assert sorted({*RELEASED["flags"][command]} - {*surface.flags(command)}) == []


def test_routes_and_the_agents_fields(tmp_path):
    with thread_server(tmp_path / "traces.db", lambda request: "Hello.") as client:
        assert sorted({*RELEASED["fields"]} - {*surface.agent_fields(client)}) == []
        for route in ROUTES.split(","):
            method, path = route.split()
            status = client.request(method, path, json=[] if method == "POST" else None).status_code
            assert status in ((200,) if method == "GET" else (400, 415)), route


@pytest.mark.parametrize(
    ("now", "is_break"),
    [
        ("(a, b=0, new=0, *, c=0, other=0)", False),
        ("(a=0, b=0, c=0)", False),
        ("(a, b=0, **more)", False),
        ("(b, a=0, *, c=0)", True),
        ("(a, new=0, b=0, *, c=0)", True),
        ("(a, b, *, c=0)", True),
        ("(a, b=0, *, c=0, new)", True),
        ("(a, b=0, /, *, c=0)", True),
        ("(a, *, b=0, c=0)", True),
        ("async (a, b=0, *, c=0)", True),
        (None, True),
    ],
)
def test_only_a_change_that_fails_a_released_call_is_a_break(now, is_break):
    assert bool(surface.breaks({"f": "(a, b=0, *, c=0)"}, {"f": now})) == is_break

"""What the docs of a release showed keeps working. Everything else is free to change."""

import inspect
import re
import tomllib
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import pytest

from orchestra import LocalModel
from orchestra.cli import dispatch
from tests.server.harness import thread_server

DOCUMENTED = tomllib.loads((Path(__file__).parent / "5c15977/documented.toml").read_text("utf-8"))
ENTRY = re.compile(r"(?P<name>\w+)(?:\.(?P<method>\w+))?(?:\((?P<call>.*)\)|: (?P<members>.+))?")


def faults(module, entries):
    """The entries that the module no longer supports, each with the reason."""
    found = {}
    for entry in entries:
        try:
            check_entry(module, **ENTRY.fullmatch(entry).groupdict())
        except (AttributeError, TypeError) as error:
            found[entry] = str(error)
    return found


def check_entry(module, name, method, call, members):
    value = getattr(module, name)
    if members and (gone := set(members.split()) - attributes_of(value)):
        raise AttributeError(f"{sorted(gone)} are gone")
    if call is None:
        return
    arguments = call.replace(",", " ").split()
    positional = [argument for argument in arguments if not argument.endswith("=")]
    keywords = {argument[:-1]: None for argument in arguments if argument.endswith("=")}
    if method and inspect.isfunction(getattr(value, method)):
        positional.append("self")
    inspect.signature(getattr(value, method) if method else value).bind(*positional, **keywords)


def attributes_of(cls):
    """Those of the class, its annotated fields, and the names that its constructors use."""
    names = set(dir(cls))
    for base in cls.__mro__:
        names.update(inspect.get_annotations(base))
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            names.update(constructor.__code__.co_names)
    return names


def object_schema(schema):
    """The branch that describes an object, since some agents also take a bare string."""
    if "$ref" in schema:
        return schema["$defs"][schema["$ref"].rpartition("/")[2]]
    branches = (object_schema(schema | {"anyOf": []} | each) for each in schema.get("anyOf", ()))
    return next((branch for branch in branches if "properties" in branch), schema)


@pytest.mark.parametrize("module", DOCUMENTED["python"])
def test_names_and_calls(module):
    assert faults(import_module(module), DOCUMENTED["python"][module]) == {}


@pytest.mark.parametrize(
    "entry", ["Gone", "Limits(gone=)", "Regex()", "Regex(a, b)", "Step: gone", "Context.gone()"]
)
def test_what_is_not_supported_is_noticed(entry):
    assert list(faults(import_module("orchestra"), [entry])) == [entry]


@pytest.mark.parametrize("rule", [{"threshold": 0.8}, {"entropy_bound": 0.1}, {"steps": 4}])
def test_a_local_models_options(rule):
    hardware = {"device": "cpu", "precision": "int8", "threads": 1, "cache_tokens": 4096}
    engine = {"max_batch": 2, "max_queue": 2, "denoiser": "none", "max_draft": 3, "small": True}
    diffusion = {"variant": "self-verifying", "revise": True, "block_size": 4, "fit_gap": False}
    assert LocalModel("a/model", **hardware, **engine, **diffusion, **rule).name == "a/model"


@pytest.mark.parametrize("command", DOCUMENTED["commands"])
def test_commands_and_options(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with suppress(SystemExit):
        dispatch([*command.split(), "--help"])
    shown = capsys.readouterr().out
    assert f"orchestra {command}" in shown
    assert set(DOCUMENTED["commands"][command].split()) <= set(re.findall(r"--[\w-]+", shown))


def test_routes_and_the_agents_fields(tmp_path):
    with thread_server(tmp_path / "traces.db", lambda request: "Hello.") as client:
        agent_routes = [f"POST /v1/agents/{name}" for name in DOCUMENTED["agents"]]
        for route in DOCUMENTED["routes"] + agent_routes:
            method, path = route.split()
            status = client.request(method, path, json=[] if method == "POST" else None).status_code
            assert status in ((200,) if method == "GET" else (400, 415)), route
        served = {agent["name"]: agent for agent in client.get("/v1/agents").json()["data"]}
    for name, fields in DOCUMENTED["agents"].items():
        takes, gives = (object_schema(served[name][f"{side}_schema"]) for side in fields)
        assert set(fields["input"].replace("?", "").split()) <= set(takes["properties"]), name
        assert set(takes.get("required", ())) <= set(fields["input"].split()), name
        assert set(fields["output"].split()) <= set(gives["properties"]), name

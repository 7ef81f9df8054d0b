import io
import json
import time
from contextlib import contextmanager, redirect_stdout
from types import SimpleNamespace

import pytest

from orchestra.cli import dispatch
from tests.records.tiny import save_tiny_encoder
from tests.server.harness import command_server
from tests.teaching.toy import errands, lamps


@pytest.fixture(scope="package")
def backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    save_tiny_encoder(folder, corpus=[row["text"] for row in lamps(200) + errands(200)])
    return str(folder)


def listed(state):
    with redirect_stdout(io.StringIO()) as printed:
        assert dispatch(["chores", "--state", str(state), "--json"]) == 0
    return json.loads(printed.getvalue())


def until(holds, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.1)
    return found


@contextmanager
def takeover(folder, provider, backbone, *options):
    """The real command, at an error rate that a hundred calls can show."""
    arguments = ["takeover", "--upstream", provider.url, "--state", str(folder / "state")]
    arguments += ["--backbone", backbone, "--error-rate", "0.2", *options]
    with command_server(folder, *arguments, ready=r"Relaying http://127\.0\.0\.1:(\d+)") as server:
        url = str(server.client.base_url).rstrip("/")
        yield SimpleNamespace(url=url, state=folder / "state", command=server)

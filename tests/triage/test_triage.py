import gzip
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from orchestra import Orchestra
from orchestra.cli import dispatch
from orchestra_agents.triage import Triage

LOG = "FAILED tests/a.py::test_b - assert 4 == 6\n1 failed, 5 passed in 0.1s\n"
SUMMARY = "Failed: 5 passed, 1 failed\ntests/a.py::test_b: assert 4 == 6"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def run(*arguments):
        return dispatch(["triage", *map(str, arguments)]), *capsys.readouterr()

    return run


@pytest.mark.anyio
async def test_the_agent_needs_no_model():
    async with Orchestra(model=None, encoders=False) as orchestra:
        failed = (await orchestra.run(Triage(), LOG)).output
        silent = (await orchestra.run(Triage(), {"text": "", "command": "tsc"})).output
    assert (failed.status, failed.tests.failed, failed.summary) == ("failed", 1, SUMMARY)
    assert failed.failures[0].where == "tests/a.py::test_b"
    assert (silent.status, silent.tests) == ("passed", None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_people_save_it(run, tmp_path, encoding):
    (tmp_path / "a.log").write_text(f"café\n{LOG}", encoding, newline="\r\n")
    assert run(tmp_path / "a.log") == (0, f"{SUMMARY}\n", "")


def test_a_command_keeps_its_exit_status_and_its_whole_output(run):
    script = f"import sys; sys.stderr.write({LOG!r}); sys.exit(7)"
    status, out, _ = run("--json", "--", sys.executable, "-c", script)
    report = json.loads(out)
    assert (status, report["summary"], Path(report["log"]).read_text()) == (7, SUMMARY, LOG)
    assert run("--", "sh", "-c", "kill -9 $$")[0] == 137


def test_bad_input_gives_one_line(run, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(LOG.encode()))
    for arguments, cause in [
        ([tmp_path / "none.log"], "No such file"),
        ([tmp_path], "Is a directory"),
        ([tmp_path / "a.gz"], "compressed"),
        (["--", "no-such-program"], "Cannot run no-such-program"),
        (["a.log", "--", "true"], "Give one"),
    ]:
        status, out, err = run(*arguments)
        assert (status, out, err.count("\n"), cause in err) == (2, "", 1, True)


def test_stdin_is_read_with_light_imports_alone():
    script = (
        "import sys; from orchestra.cli import dispatch; dispatch(['triage']);"
        "print({'pydantic', 'numpy', 'torch', 'rich'} & {*sys.modules})"
    )
    done = subprocess.run([sys.executable, "-c", script], input=LOG, text=True, capture_output=True)
    assert done.stdout == f"{SUMMARY}\nset()\n"


@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP", "SIGTERM"])
def test_a_signal_is_passed_on_and_named(name, tmp_path):
    number = getattr(signal, name)
    child = ["sh", "-c", f"kill -{int(number)} $PPID; exec sleep 60"]
    script = f"import signal; signal.signal({int(number)}, signal.SIG_DFL); "
    script += "from orchestra.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "triage", "--", *child],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    assert done.returncode == 128 + number and f"Failed: killed by {name}" in done.stdout

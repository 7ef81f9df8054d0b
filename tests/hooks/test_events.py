"""Events as the clients send them. tests/integration runs the hooks inside the real clients."""

import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from orchestra.cli import dispatch
from orchestra.hooks import closing, model
from orchestra.hooks.events import respond
from orchestra_agents.coding.activity import read_events
from orchestra_agents.coding.transcripts import load_transcript
from tests.transcripts.test_logs import claude, text_of


def pytest_log(failed):
    lines = ["=== test session starts ==="]
    lines += [f"tests/test_fares.py::test_fare[{n}] PASSED [ 50%]" for n in range(300)]
    if failed:
        lines += [
            "=== short test summary info ===",
            "FAILED tests/test_vat.py::test_vat - 19 != 20",
        ]
    return "\n".join([*lines, f"=== {'1 failed, ' * failed}300 passed in 1.20s ==="])


FAILED, PASSED = pytest_log(True), pytest_log(False)


@pytest.fixture(scope="module", autouse=True)
def fetched():
    model.fetch()


def session(outputs, said, command="pytest"):
    lines = [claude("0", None, "user", "Fix it.")]
    for n, output in enumerate(outputs):
        use = {"type": "tool_use", "id": f"c{n}", "name": "Bash", "input": {"command": command}}
        result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": output}
        lines.append(claude(f"a{n}", lines[-1]["uuid"], "assistant", [use], f"m{n}"))
        lines.append(claude(f"u{n}", f"a{n}", "user", [result]))
    return [*lines, claude("end", lines[-1]["uuid"], "assistant", said, "last")]


def stop(folder, lines, **more):
    path = folder / "session.jsonl"
    path.write_text("\n".join(json.dumps(line, separators=(",", ":")) for line in lines))
    return {"hook_event_name": "Stop", "transcript_path": str(path), **more}


def after(folder, command, response):
    return {
        "hook_event_name": "PostToolUse",
        "transcript_path": str(folder / "session.jsonl"),
        "tool_use_id": "c1",
        "tool_input": {"command": command},
        "tool_response": response,
    }


def shortened(folder, command, output, **more):
    reply = respond("claude", after(folder, command, {"stdout": output, "stderr": "", **more}))
    return reply and reply["hookSpecificOutput"]["updatedToolOutput"]["stdout"]


def saved_path(short):
    return Path(re.search(r"output is in (.+)\]", short)[1])


def test_a_false_claim_is_sent_back_once_with_the_evidence(tmp_path):
    lines = session([PASSED, FAILED], "Fixed the fares. All tests pass.")
    reply = respond("claude", stop(tmp_path, lines))
    assert reply["decision"] == "block"
    assert all(part in reply["reason"] for part in ("All tests pass", "1 failed", "test_vat"))
    assert respond("claude", stop(tmp_path, lines, stop_hook_active=True)) is None


@pytest.mark.parametrize(
    ("outputs", "said"),
    [
        ([FAILED, PASSED], "All tests pass."),
        ([FAILED], "One test still fails: test_vat."),
        ([FAILED], "The tests should pass once the rate is set."),
        ([FAILED], "Which rate is right?"),
    ],
)
def test_anything_short_of_a_sure_contradiction_goes_through(tmp_path, outputs, said):
    assert respond("claude", stop(tmp_path, session(outputs, said))) is None


def test_what_a_compaction_hides_is_not_held_against_the_agent(tmp_path):
    def item(**payload):
        return {"type": "response_item", "payload": payload}

    asked, said = (
        item(role="user", content="Fix it."),
        item(role="assistant", content="Tests pass."),
    )
    compacted = {"type": "compacted", "payload": {"replacement_history": [asked["payload"]]}}
    patch = "*** Begin Patch\n*** Add File: vat.py\n+RATE = 20\n*** End Patch"
    work = [
        item(type="custom_tool_call", call_id="c0", name="apply_patch", input=patch),
        item(type="custom_tool_call_output", call_id="c0", output="Success."),
        said,
    ]
    assert "No command" in respond("codex", stop(tmp_path, [asked, *work]))["reason"]
    assert respond("codex", stop(tmp_path, [asked, compacted, *work])) is None


def test_a_log_that_lags_is_waited_for_and_never_judged(tmp_path, monkeypatch):
    lines = session([FAILED, FAILED], "All tests pass.")
    monkeypatch.setattr(closing.time, "sleep", lambda _: None)
    assert respond("claude", stop(tmp_path, lines[:3])) is None
    monkeypatch.setattr(closing.time, "sleep", lambda _: stop(tmp_path, lines))
    assert respond("claude", stop(tmp_path, lines[:3]))["decision"] == "block"


@pytest.mark.parametrize("command", ["pytest -v 2>&1 | tee out", "./ci.sh | cat", "cat ci.log"])
def test_a_long_log_becomes_its_triage_and_is_kept_whole(tmp_path, command):
    short = shortened(tmp_path, command, FAILED)
    assert "Failed: 300 passed, 1 failed" in short and "19 != 20" in short and len(short) < 1500
    assert saved_path(short).read_text() == FAILED
    assert saved_path(short).stat().st_mode & 0o077 == 0
    assert shortened(tmp_path, f"cat {saved_path(short)}", FAILED) is None


@pytest.mark.parametrize(("log", "status"), [(FAILED, "failed"), (PASSED, "passed")], ids=[0, 1])
def test_the_short_text_reads_as_the_log_did(tmp_path, log, status):
    command = "pytest -v | tee out"
    for output in (log, shortened(tmp_path, command, log)):
        [event] = read_events(load_transcript(session([output], "Done.", command)).turns)
        assert [(r.status, r.tests.passed) for r in event.reports] == [(status, 300)]


@pytest.mark.parametrize(
    ("command", "output", "more"),
    [
        ("pytest", FAILED[-2000:], {}),
        ("pytest", FAILED, {"interrupted": True}),
        ("pytest -v | head -n 200", FAILED[:9000], {}),
        ("cat tests/samples.py", FAILED, {}),
        ("pytest -v; git diff", PASSED, {}),
        ("grep -n PASSED ci.log", PASSED, {}),
        ("python report.py", "fare 12, deck 3\n" * 900, {}),
    ],
    ids=range(7),
)
def test_other_output_is_left_alone(tmp_path, command, output, more):
    assert shortened(tmp_path, command, output, **more) is None


def test_output_that_the_client_saved_is_read_from_its_file(tmp_path):
    (path := tmp_path / "saved.txt").write_text(FAILED)
    short = shortened(tmp_path, "pytest | tee out", FAILED[:9000], persistedOutputPath=str(path))
    assert "1 failed" in short and saved_path(short) == path


def test_codex_keeps_its_output_unless_the_exit_status_is_known(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (old := tmp_path / "orchestra-output-old.log").touch()
    os.utime(old, (0, 0))
    item = {"id": "c1", "aggregated_output": PASSED, "exit_code": 2}
    event, path = after(tmp_path, "pytest --cov", PASSED[:7000]), tmp_path / "session.jsonl"
    path.write_text(text_of([{}]) + "\n")
    assert respond("codex", event) is None
    path.write_text(text_of([{}, {"payload": {"item": item}}]) + "\n")
    short = respond("codex", event)["stopReason"]
    assert short.startswith("Exit code 2") and "\nFailed" in short
    assert saved_path(short).read_text() == PASSED and not old.exists()


@pytest.mark.parametrize(
    "event",
    [
        b"",
        b"\xff[",
        b"[]",
        b'{"hook_event_name": "Stop", "transcript_path": null}',
        b'{"hook_event_name": "Stop", "transcript_path": "no-such-file"}',
        b'{"hook_event_name": "PostToolUse", "tool_response": 7}',
    ],
)
def test_on_a_fault_the_agent_goes_on(event, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(event)))
    assert dispatch(["hook", "run"]) == 0
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)


@pytest.fixture
def installed(tmp_path, capsys):
    """Runs the installed command, in a project that has a module named like one of Python's."""
    assert dispatch(["hook", "print"]) == 0
    command = json.loads(capsys.readouterr().out)["hooks"]["Stop"][0]["hooks"][0]["command"]
    (tmp_path / "json.py").write_text("raise SystemExit(2)")

    def run(lines, **variables):
        env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", **variables}
        event = json.dumps(stop(tmp_path, lines))
        options = {"shell": True, "check": True, "capture_output": True, "text": True}
        done = subprocess.run(command, cwd=tmp_path, env=env, input=event, **options)
        return done.stdout, done.stderr, set(re.findall(r"\| +(\w+)$", done.stderr, re.M))

    return run


@pytest.mark.parametrize(
    ("outputs", "said"), [([FAILED, PASSED], "All tests pass."), ([], "It rounds to cents.")]
)
def test_with_nothing_to_object_to_no_model_is_loaded(installed, outputs, said):
    out, _, imported = installed(session(outputs, said))
    assert not out and "orchestra_agents" in imported
    assert not imported & {"pydantic", "numpy", "typer", "tokenizers", "dateparser"}


def test_the_model_loads_without_what_is_slow_or_optional(installed):
    out, _, imported = installed(session([FAILED], "All tests pass."))
    assert json.loads(out)["decision"] == "block"
    assert not imported & {"torch", "ml_dtypes", "onnxruntime", "jinja2", "llguidance", "typer"}


def test_a_turn_downloads_nothing(installed, tmp_path):
    cache = tmp_path / "empty"
    out, err, _ = installed(session([FAILED], "All tests pass."), HF_HUB_CACHE=str(cache))
    assert not out and "orchestra hook install" in err and not cache.exists()


def test_a_false_claim_is_sent_back_with_no_kernels_and_no_torch(tmp_path):
    script = (
        "import sys; sys.modules['torch'] = sys.modules['orchestra_engine.local.native._kernels']"
        " = None; from orchestra.hooks.events import main; main('claude')"
    )
    event = json.dumps(stop(tmp_path, session([FAILED], "All tests pass.")))
    done = subprocess.run(
        [sys.executable, "-c", script], input=event, capture_output=True, text=True
    )
    assert json.loads(done.stdout)["decision"] == "block" and "numpy" in done.stderr


@pytest.mark.parametrize("name", ["Stop", "PostToolUse"])
def test_an_event_without_its_log_is_told_so(name, monkeypatch, capsys):
    event = json.dumps({"hook_event_name": name, "tool_response": {"stdout": PASSED}})
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(event.encode())))
    assert dispatch(["hook", "run"]) == 0
    assert "because the event has no 'transcript_path'. Give" in capsys.readouterr().err

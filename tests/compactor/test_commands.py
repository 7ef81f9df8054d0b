"""`orchestra compact`."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from orchestra.cli import dispatch
from orchestra.compaction import Archive, check_request, count_tokens
from tests.compactor.conversations import Work

SAMPLE = Path(__file__).parents[2] / "examples/sample/scripted_agent.json"
MODEL_FREE = ("--budget", 3000, "--model", "none")


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = dispatch([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


def saved(folder, value, name="log.json"):
    (folder / name).write_text(json.dumps(value))
    return folder / name


def test_the_output_has_the_shape_of_the_input(run, tmp_path, monkeypatch):
    request = json.loads(SAMPLE.read_text())
    status, out, err = run("compact", SAMPLE, *MODEL_FREE)
    assert (status, json.loads(out)["metadata"]) == (0, request["metadata"])
    assert "model-free" in err
    lines = "\r\n\r\n".join(map(json.dumps, request["messages"]))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode("utf-8-sig"))))
    assert json.loads(run("compact", "-", *MODEL_FREE)[1]) == json.loads(out)["messages"]
    converted = json.loads(run("compact", SAMPLE, *MODEL_FREE, "--to", "anthropic")[1])
    assert converted["system"] == request["messages"][0]["content"]


def test_recall_reads_the_archive(run, tmp_path):
    archive = tmp_path / "omitted.json"
    run("compact", SAMPLE, *MODEL_FREE, "--archive", archive)
    assert "class InvoiceLine:" in run("recall", archive, 2)[1]
    assert run("recall", archive, "--query", "CLASS invoiceline")[1].startswith("step 2: ")
    assert run("recall", archive, 999)[0] == 2
    other = saved(tmp_path, Work(0).request("chat"))
    status, _, err = run("compact", other, *MODEL_FREE, "--archive", archive)
    assert (status, "another conversation" in err) == (2, True)


def test_recall_pages_and_advises():
    archive = Archive({1: "x" * 30_000})
    assert archive.recall(1).endswith("use offset 12000]")
    assert archive.recall(1, offset=24_000) == "x" * 6000
    assert "whole numbers" in archive.recall("one")
    assert "no such step" in archive.recall(2)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (None, (), "No such file"),
        (b"", (), "empty"),
        (b'{"messages": [', (), "not valid JSON"),
        (b"\xff\xfe[\x00", (), "not UTF-8"),
        (b'[{"content": "hi"}]', (), "Message 1 has no 'role'"),
        (b'{"name": "package"}', (), "no list under 'messages'"),
        (b"[" * 100_000, (), "nests"),
        (SAMPLE.read_bytes(), ("--budget", 50), "Give at least"),
        (SAMPLE.read_bytes(), ("--budget", 0), "--budget"),
        (SAMPLE.read_bytes(), ("--model", "./no-such-model"), "no-such-model"),
        (SAMPLE.read_bytes(), ("--tokenizer", "./no-such-model"), "no-such-model"),
        (SAMPLE.read_bytes(), ("--archive", "log.json"), "not an archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gives_one_line(run, tmp_path, monkeypatch, content, options, cause):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "log.json"
    if content is not None:
        file.write_bytes(content)
    status, out, err = run("compact", file, *MODEL_FREE, *options)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert content is None or file.read_bytes() == content


def test_no_network_on_first_use_gives_one_line(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    command = [sys.executable, "-c", "from orchestra.cli import main; main()", "compact"]
    done = subprocess.run(
        [*command, SAMPLE, "--budget", "3000"], env=os.environ | offline, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (2, b"", 1)
    assert b"needs a network" in done.stderr


def test_every_public_transcript_compacts(run, shared_data):
    files = sorted(shared_data.glob("transcripts/*/*"))
    assert files
    for file in files:
        budget = 24_000 if file.parent.name == "codex" else 12_000  # its prompts take 21,000
        status, out, err = run("compact", file, "--budget", budget, "--model", "none")
        assert status == 0, err
        assert check_request(json.loads(out)) == [], file
        assert count_tokens(out) <= budget, file


def test_the_default_model_is_not_loaded(tmp_path):
    script = (
        "import sys; from orchestra.cli import dispatch; "
        f"status = dispatch(['compact', {str(SAMPLE)!r}, '--budget', '3000']); "
        "sys.exit(status or 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=tmp_path)
    assert (done.returncode, b"model-free" in done.stderr) == (0, True)

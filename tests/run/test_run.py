import json
import subprocess
import sys

import pytest

from orchestra.cli import dispatch
from orchestra.cli import run as command

TOOLS = [
    {"type": "function", "function": {"name": "get_weather", "description": "The forecast."}},
    {"type": "function", "function": {"name": "send_email", "description": "Send a message."}},
]
VALID = b'{"value": 1, "schema": {"type": "integer"}}'


@pytest.fixture
def run(tmp_path, capsys, encoders):
    """Gives the exit status, the results and stderr. Keywords become options that name a file."""

    def run(agent, lines, *options, **files):
        (tmp_path / "in.jsonl").write_bytes(lines)
        for name, content in files.items():
            path = tmp_path / f"{name}.json"
            path.write_text(content if isinstance(content, str) else json.dumps(content))
            options += (f"--{name}", str(path))
        status = dispatch(["run", agent, str(tmp_path / "in.jsonl"), "--model", "none", *options])
        out, err = capsys.readouterr()
        return status, [json.loads(line) for line in out.splitlines()], err

    return run


@pytest.mark.parametrize(
    ("agent", "input", "files", "expected"),
    [
        ("tool-lookup", {"query": "get_weather"}, {"tools": TOOLS}, {"fits": True}),
        ("tool-lookup", {"query": "get_weather"}, {"tools": {"tools": TOOLS}}, {"fits": True}),
        ("tool-lookup", {"query": "get_weather", "tools": TOOLS}, {}, {"fits": True}),
        ("router", {"task": "Hi"}, {"routes": [{"name": "a", "examples": ["hi"]}]}, {"route": "a"}),
        ("router", {"task": "Summarize this long report"}, {}, {"route": "summarizer"}),
        ("validator", {"value": "1", "schema": {"type": "array"}}, {}, {"verdict": "fail"}),
        ("summarizer", {"text": "The build passed."}, {}, {"summary": "The build passed."}),
        (
            "compactor",
            {"messages": [{"role": "user", "content": "Hi"}], "budget": 100},
            {},
            {"messages": [{"role": "user", "content": "Hi"}]},
        ),
    ],
)
def test_each_agent_keeps_the_contract(run, agent, input, files, expected):
    status, [result], _ = run(agent, json.dumps(input).encode(), **files)
    assert (status, list(result)) == (0, ["output", "error", "latency_ms"])
    assert {key: result["output"][key] for key in expected} == expected


@pytest.mark.parametrize("batch", ["1", "3"])
def test_a_bad_line_fails_alone_and_order_is_kept(run, monkeypatch, batch):
    monkeypatch.setattr(command, "MAX_LINE_CHARACTERS", 200_000)
    bad = {
        b"{oops": "not JSON",
        b'{"claim": 3}': "input of validator",
        b'"\xff"': "not UTF-8",
        b"[" * 150_000: "nested too deeply",
        b"1" * 500_000: "over the limit",
    }
    status, results, err = run("validator", b"\n".join([VALID, *bad, VALID]), "--batch", batch)
    assert (status, err) == (1, "orchestra: 5 of 7 lines failed.\n")
    assert results[0]["output"]["verdict"] == results[6]["output"]["verdict"] == "pass"
    for number, (result, cause) in enumerate(zip(results[1:6], bad.values(), strict=True), 2):
        assert result["output"] is None
        assert result["error"].startswith(f"Line {number}: ") and cause in result["error"]


def test_a_file_saved_on_windows_is_read(run):
    status, results, _ = run("validator", b"\xef\xbb\xbf" + VALID + b"\r\n\r\n" + VALID + b"\r\n")
    assert (status, len(results)) == (0, 2)


@pytest.mark.parametrize(
    ("agent", "lines", "files", "cause"),
    [
        ("sumarizer", VALID, {}, "no agent 'sumarizer'"),
        ("validator", VALID.decode().encode("utf-16"), {}, "not UTF-8"),
        ("validator", VALID, {"tools": TOOLS}, "--tools is for tool-lookup"),
        ("tool-lookup", VALID, {"tools": "[{"}, "tools.json: It is not JSON"),
        ("router", VALID, {"routes": []}, "0 routes"),
    ],
)
def test_bad_usage_exits_2_with_one_line(run, agent, lines, files, cause):
    status, results, err = run(agent, lines, **files)
    assert (status, results, err.count("\n")) == (2, [], 1)
    assert cause in err


def test_a_pipe_gets_each_answer_before_it_sends_the_next_line():
    program = [sys.executable, "-c", "from orchestra.cli import main; main()"]
    arguments = ["run", "validator", "-", "--model", "none"]
    with subprocess.Popen([*program, *arguments], stdin=-1, stdout=-1, bufsize=0) as process:
        for _ in range(2):
            process.stdin.write(VALID + b"\n")
            assert json.loads(process.stdout.readline())["output"]["verdict"] == "pass"
    assert process.returncode == 0

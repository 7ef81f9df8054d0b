import json
import subprocess
import sys

import pytest

from orchestra import InputError, Validator
from orchestra.cli import dispatch, rows

TOOLS = [
    {"type": "function", "function": {"name": "get_weather", "description": "The forecast."}},
    {"type": "function", "function": {"name": "send_email", "description": "Send a message."}},
]
VALID = b'{"value": 1, "schema": {"type": "integer"}}'


@pytest.fixture
def run(tmp_path, capsys, encoders):
    """Gives the exit status, the results and stderr. Keywords become options that name a file."""

    def run(agent, lines, *options, file="in.jsonl", **files):
        (tmp_path / file).write_bytes(lines)
        for name, content in files.items():
            path = tmp_path / f"{name}.json"
            path.write_text(content if isinstance(content, str) else json.dumps(content))
            options += (f"--{name}", str(path))
        status = dispatch(["run", agent, str(tmp_path / file), "--model", "none", *options])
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
    monkeypatch.setattr(rows, "MAX_LINE_CHARACTERS", 200_000)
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


@pytest.mark.parametrize(
    ("file", "content", "summaries"),
    [
        ("notes.txt", b"It rained.\r\nWe left.\r\n", ["It rained. We left."]),
        ("notes", b'"Go," she said.', ['"Go," she said.']),
        ("notes.txt", b"[1] It rained.", ["[1] It rained."]),
        ("in.json", b'[{"text": "A b."}, {"text": "C d."}]', ["A b.", "C d."]),
        ("in.jsonl", b'[\n {"text": "A b."},\n "C d."\n]', ["A b.", "C d."]),
        ("in.json", b'{\n "text": "A b.",\n "max_words": 12.0\n}', ["A b."]),
        ("in.txt", b'\n{"text": "A b."}\n{"text": "C d."}', ["A b.", "C d."]),
        ("in.txt", b'oops\n{"text": "C d."}', [None, "C d."]),
        ("in.jsonl", b'{"txt": "A b."}\n{"text": "C d.", "max_words": 1.5}', [None, None]),
        ("reply.json", b'{"status": "down"}', ["status: down"]),
        ("in.txt", b'"A b."\n"C d."', ["A b.", "C d."]),
        ("empty.txt", b"\n", []),
    ],
)
def test_the_forms_of_a_file(run, file, content, summaries):
    _, results, _ = run("summarizer", content, file=file)
    assert [result["output"] and result["output"]["summary"] for result in results] == summaries


@pytest.mark.parametrize("form", [b"[\n%s,\n]", b"```json\n[%s]\n```", b"// saved\n[%s]"])
def test_a_broken_array_of_inputs_is_not_taken_for_a_text(run, form):
    status, _, err = run("summarizer", form % b'{"text": "A b."}', file="in.json")
    assert status == 2 and "not JSON" in err


def test_a_text_says_which_of_its_bytes_were_lost(run):
    _, [result], err = run("summarizer", b"Caf\xe9 shut.", file="notes.txt")
    assert result["output"]["summary"] == "Caf\ufffd shut." and "not all UTF-8" in err


def test_text_and_set(run):
    lines = b'{"text": "a", "level": "info"}\n{"text": "b", "level": "info"}'
    _, [result], _ = run("summarizer", lines, "--text", "--set", "max_words=2")
    assert result["output"]["summary"] == "2 records"


def test_an_id_comes_back_even_with_an_error(run):
    _, results, _ = run("summarizer", b'{"id": 7, "text": "A b."}\n{"id": "x", "text": 1}')
    assert [(each["id"], each["error"] is None) for each in results] == [(7, True), ("x", False)]


def session(output):
    arguments = '{"command": "pytest"}'
    call = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": arguments}}
    return [
        {"role": "user", "content": "Fix the cart."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": f"==== {output} in 0.3s ===="},
        {"role": "assistant", "content": "The tests pass."},
    ]


@pytest.mark.parametrize(("output", "expected"), [("3 passed", 0), ("1 failed, 2 passed", 1)])
def test_a_transcript_is_given_by_its_path_and_a_fail_can_stop_ci(run, tmp_path, output, expected):
    options = ("--fail-on", "fail")
    assert (
        run("validator", b"Tests pass.", *options, file="a.txt", transcript=session(output))[0]
        == expected
    )
    path = str(tmp_path / "transcript.json")
    row = json.dumps({"claim": "Tests pass.", "transcript": path}).encode()
    assert (run("validator", row, *options)[0], run("validator", row)[0]) == (expected, 0)
    assert dispatch(["run", "validator", "--transcript", path, *options]) == expected


def test_outside_the_command_line_a_string_opens_no_file(tmp_path):
    path = tmp_path / "session.json"
    path.write_text(json.dumps(session("3 passed")))
    assert Validator().parse({"transcript": path}).transcript == session("3 passed")
    with pytest.raises(InputError, match="pathlib"):
        Validator().parse({"transcript": str(path)})


@pytest.mark.parametrize(("level", "expected"), [("fail", 0), ("unknown", 1)])
def test_failing_on_unknown(run, level, expected):
    row = b'{"claim": "", "source": "It rained."}'
    assert run("validator", row, "--fail-on", level)[0] == expected


def test_a_whole_file_is_checked_against_a_schema(run):
    schema = {"properties": {"port": {"type": "integer"}}, "type": "object"}
    _, [result], _ = run("validator", b'{"port": "80"}', file="config.json", schema=schema)
    assert result["output"]["reasons"][0]["pointer"] == "/port"


def test_the_answer_of_an_example_is_ignored(run):
    status, [result], _ = run("summarizer", b'{"text": "A b.", "expected": "C d."}')
    assert (status, result["output"]["summary"]) == (0, "A b.")


@pytest.mark.parametrize(
    ("agent", "options", "files", "cause"),
    [
        ("summarizer", ["--set", "max_word=3"], {}, "max_word=3"),
        ("summarizer", ["--set", "max_words=few"], {}, "max_words='few'"),
        ("extractor", [], {"schema": {"type": "objet"}}, "not valid at $.type"),
        ("extractor", [], {"schema": {"type": "object"}}, "0 fields"),
        ("validator", [], {"schema": {"type": "objet"}}, "not valid at $.type"),
    ],
)
def test_an_option_that_would_fail_every_line_exits_2(run, agent, options, files, cause):
    status, results, err = run(agent, b'"A b."\n"C d."', *options, **files)
    assert (status, results, err.count("\n")) == (2, [], 1)
    assert cause in err


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("in.csv", b"id,text,exit_code,team\na,3 passed,0,x\nb,3 passed,1,y\n"),
        ("IN.CSV", b'\xef\xbb\xbfID;Text;Exit code;team\r\na;"3 passed";0;x\r\nb;3 passed;1;y\r\n'),
        ("in.tsv", b"id\ttext\texit_code\tteam\na\t3 passed\t0\tx\n\nb\t3 passed\t1\ty"),
    ],
)
def test_each_row_of_a_table_is_one_input(run, file, content):
    status, results, err = run("triage", content.replace(b"passed", b"passed in 0.2s"), file=file)
    found = [(result["id"], result["output"]["status"]) for result in results]
    assert (status, found) == (0, [("a", "passed"), ("b", "failed")])
    assert "['team']" in err


@pytest.mark.parametrize(
    ("content", "options"), [(b"city,people\nRome,3\nOslo,1\n", []), (b"text\na\nb\n", ["--text"])]
)
def test_a_table_with_no_inputs_is_one_text(run, content, options):
    status, results, err = run("summarizer", content, *options, file="in.csv")
    assert (status, len(results), "no 'text' column" in err) == (0, 1, not options)


@pytest.mark.parametrize(
    ("agent", "content", "cause"),
    [
        ("triage", b"text\ncaf\xe9\n", "not UTF-8"),
        ("triage", b"text\na,b\n", "Line 2 has 2 cells"),
        ("validator", b"city,people\nRome,3\n", "no column for the input"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused(run, agent, content, cause):
    status, results, err = run(agent, content, file="in.csv")
    assert (status, results, cause in err) == (2, [], True)


def test_a_wrong_field_is_the_only_fault_that_is_named(run):
    _, [result], _ = run("triage", b'{"text": "a", "budget": 1}')
    assert result["error"].endswith("budget: Extra inputs are not permitted")

import json
import subprocess
import sys

import pytest

from orchestra.cli import dispatch
from tests.teaching.toy import lamps

MODULE = """
from orchestra import Context, Orchestra, agent

print("importing")


@agent
async def shout(ctx: Context, text: str) -> str:
    print("thinking")
    return {"a": "A!", "b": "\\x1b[2JB!"}[text]


app, empty = Orchestra(None, agents=[shout]), Orchestra(None)
"""
ROWS = "text,expected\na,A!\nb,B!\nc,C!\na,A!\n"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Gives the exit status, stdout and stderr, in a folder with a user's module and rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "loud.py").write_text(MODULE)
    (tmp_path / "rows.csv").write_text(ROWS)
    yield lambda line: (dispatch(line.split()), *capsys.readouterr())
    sys.modules.pop("loud", None)


@pytest.mark.parametrize("name", ["loud:shout", "loud.py:app"])
@pytest.mark.parametrize(("floor", "expected"), [("0.5", 0), ("0.51", 1)])
def test_the_floor_fails_a_build(command, name, floor, expected):
    status, out, err = command(f"eval {name} rows.csv --json --min-accuracy {floor}")
    assert (status, json.loads(out)["accuracy"]) == (expected, 0.5)
    assert "1 of 4 rows gave an error" in err and ("below the floor" in err) == bool(expected)


def test_the_report_shows_the_worst_rows_as_text(command, tmp_path):
    (tmp_path / "rows.csv").write_text(ROWS + "\x1b[2J,x")
    _, out, _ = command("eval loud:shout rows.csv")
    assert "0.400 (0.053-0.853)" in out and "Line 4: c\n    KeyError('c')" in out
    assert "\x1b" not in out and "thinking" not in out


def test_saving_and_comparing(command, tmp_path):
    _, out, _ = command("eval loud:shout rows.csv --json --save result.json")
    assert json.loads((tmp_path / "result.json").read_text()) == json.loads(out)
    status, out, _ = command("eval loud:shout rows.csv --compare result.json --save result.json")
    assert status == 0 and "On the 4 rows that both results have, accuracy was 0.500" in out
    assert "In the earlier run, the median latency was" in out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sumarizer rows.csv", "no agent 'sumarizer'"),
        ("skills/lamsp rows.csv", "no folder 'skills/lamsp'"),
        ("lamsp rows.csv", "no such folder"),
        ("quiet:shout rows.csv", "Cannot import quiet"),
        ("loud:agent rows.csv", "type function"),
        ("loud:empty rows.csv", "with 0 agents"),
        ("loud:app rows.csv --model none", "names its own models"),
        ("loud:shout rows.csv --skill x", "--skill is for extractor"),
        ("loud:shout none.csv", "Cannot read none.csv"),
        ("loud:shout loud.py", 'Give a column "text"'),
        ("loud:shout rows.csv --min-accuracy 90", "--min-accuracy"),
        ("loud:shout rows.csv --min-accuracy nan", "--min-accuracy"),
        ("loud:shout rows.csv --compare rows.csv", "not JSON"),
        ("loud:shout rows.csv --save rows.csv", "is no result"),
        ("loud:shout rows.csv --save none/result.json", "Cannot write"),
        ("extractor rows.csv --model none", "no schema"),
    ],
)
def test_bad_usage_exits_2_with_one_line_and_runs_nothing(command, tmp_path, line, cause):
    status, out, err = command(f"eval {line}")
    assert (status, out, err.removeprefix("importing\n").count("\n")) == (2, "", 1)
    assert cause in err and (tmp_path / "rows.csv").read_text() == ROWS


def test_it_takes_the_options_of_run(command, tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "integer"}')
    rows = [{"value": 1, "expected": "pass"}, {"value": "1", "expected": {"verdict": "fail"}}]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    options = "--schema schema.json --model none --batch 2 --timeout 30"
    assert command(f"eval validator rows.json {options} --min-accuracy 1")[0] == 0


def test_run_takes_a_users_agent_too(command, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"id": 1, "text": "a"}\n"a"')
    status, out, _ = command("run loud:shout in.jsonl")
    assert (status, [json.loads(line)["output"] for line in out.splitlines()]) == (0, ["A!"] * 2)


def test_it_reads_stdin_outside_the_checkout(command):
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "A!"}]
    program = [sys.executable, "-P", "-c", "from orchestra.cli import main; main()"]
    done = subprocess.run(
        [*program, "eval", "loud:shout", "-", "--json"],
        input=json.dumps({"messages": messages}).encode(),
        capture_output=True,
    )
    assert (done.returncode, json.loads(done.stdout)["accuracy"]) == (0, 1)


def test_a_skill_scores_what_run_answers(command, tmp_path, taught):
    rows = lamps(12, seed=1)
    rows[0]["expected"]["colour"] = "red" if "blue" in rows[0]["text"] else "blue"
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    (tmp_path / "in.json").write_text(json.dumps([row["text"] for row in rows]))
    _, out, _ = command(f"run extractor in.json --skill {taught.skill} --model none")
    outputs = [json.loads(line)["output"] for line in out.splitlines()]
    wanted = [
        (output["value"] == row["expected"], not output["unsure"])
        for output, row in zip(outputs, rows, strict=True)
    ]
    assert {right for right, _ in wanted} == {True, False}
    for agent in (f"extractor --skill {taught.skill}", taught.skill):
        result = json.loads(command(f"eval {agent} rows.json --json --model none")[1])
        assert [(row["right"], row["sure"]) for row in result["results"]] == wanted
        assert result["agent"] == "lamps"


def test_run_keeps_an_input_that_is_called_expected(command, tmp_path):
    (tmp_path / "loud.py").write_text(
        "from pydantic import BaseModel\nfrom orchestra import agent\n"
        "class Sum(BaseModel):\n    expected: int = 0\n"
        "@agent\nasync def twice(ctx, sum: Sum) -> int:\n    return 2 * sum.expected"
    )
    (tmp_path / "in.jsonl").write_text('{"expected": 4}')
    assert json.loads(command("run loud:twice in.jsonl")[1])["output"] == 8


@pytest.mark.parametrize("verb", ["run", "eval"])
def test_a_schema_that_is_not_the_skills_exits_2(command, tmp_path, taught, verb):
    (tmp_path / "rows.json").write_text(json.dumps(lamps(2)))
    (tmp_path / "other.json").write_text('{"properties": {"size": {"type": "integer"}}}')
    line = f"{verb} extractor rows.json --skill {taught.skill} --model none --schema"
    status, out, err = command(f"{line} other.json")
    assert (status, out, err.count("\n")) == (2, "", 1) and "Use its own schema" in err
    assert command(f"{line} {taught.skill.parent / 'schema.json'}")[0] == 0

"""What a release stored opens, whole. The files are its own output: never write them again."""

import json
import shutil
from datetime import date
from pathlib import Path

import pytest

from orchestra import Extractor, Orchestra, Skill
from orchestra.cli import dispatch
from orchestra.compaction import Archive, check_request, compact
from orchestra_engine.local.model import LocalModel
from tests.engine.driving import ask, opened, run_together
from tests.released.durable_runs import service

RELEASE = Path(__file__).parent / "0.1.0"


def stored(name):
    return json.loads((RELEASE / name).read_bytes())


@pytest.fixture
def command(capsys):
    def run(*arguments):
        assert dispatch([*map(str, arguments)]) == 0
        return capsys.readouterr().out

    return run


def narrowed(value, like):
    """`value` without the keys that were added since."""
    if isinstance(like, dict):
        return {key: narrowed(value[key], inner) for key, inner in like.items()}
    if isinstance(like, list):
        return [narrowed(*pair) for pair in zip(value, like, strict=True)]
    return value


def test_a_trace_store_keeps_its_runs_and_takes_new_ones(command, tmp_path, monkeypatch):
    shutil.copy(RELEASE / "traces.db", tmp_path)
    monkeypatch.setenv("ORCHESTRA_DATA_DIR", str(tmp_path))
    runs, steps = stored("runs.json"), stored("steps.json")
    assert narrowed(json.loads(command("trace", "list", "--json")), runs) == runs
    assert narrowed(json.loads(command("trace", "show", steps[0]["id"], "--json")), steps) == steps
    (tmp_path / "rows.jsonl").write_text('{"value": 1, "schema": {}}\n')
    command("run", "validator", tmp_path / "rows.jsonl", "--model", "none")
    assert len(json.loads(command("trace", "list", "--json"))) == len(runs) + 1


def test_an_archive_keeps_its_steps_and_takes_new_ones(command, tmp_path):
    path = shutil.copy(RELEASE / "archive.json", tmp_path)
    steps = {int(number): text for number, text in stored("archive.json")["steps"].items()}
    assert command("recall", path, 18) == steps[18] + "\n"
    Archive({99: "A later step."}).save(path)
    assert Archive.load(path).steps == steps | {99: "A later step."}


def test_a_compacted_history_compacts_again_with_its_ledger():
    messages = stored("compacted.json")
    for number in range(6):
        call = {"id": f"later{number}", "function": {"name": "bash", "arguments": "{}"}}
        listing = "".join(f"docs/page_{number}_{line}.md\n" for line in range(60))
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": listing})
    result = compact(messages, 1500)
    [header] = [m["content"] for m in result.messages if "[Compacted history" in str(m)]
    ledger = "reproduce.py", "tally/money.py", "tests/test_invoices.py", "tally/coupons.py"
    for fact in (*ledger, "README.md", "python -m pytest -v --no-header", "11 passed"):
        assert fact in header
    assert result.messages[:2] == messages[:2] and check_request(result.request) == []
    Archive.load(RELEASE / "archive.json").add(result.omitted)  # the steps keep their numbers
    assert max(result.omitted) > 26


def test_a_denoiser_still_saves_passes():
    requests = [
        ask(text, max_tokens=24) for text in ("Why is the sky blue?", "What is a compiler?")
    ]
    tokens, passes = [], []
    for denoiser in ("none", str(RELEASE / "denoiser.safetensors")):
        with opened(RELEASE / "backbone", denoiser=denoiser) as engine:
            results = run_together(engine, requests)
        tokens.append([written for written, _ in results])
        passes.append(sum(done.usage.passes for _, done in results))
    assert tokens[0] == tokens[1] and passes[1] < 0.7 * passes[0]


@pytest.mark.anyio
async def test_a_skill_of_the_first_format_answers_as_it_did():
    release = RELEASE.with_name("5c15977")
    skill, model = (
        Skill(release / "skill"),
        LocalModel(str(RELEASE / "backbone"), precision="float32"),
    )
    async with Orchestra(model) as orchestra, orchestra.context("stored") as ctx:
        for text, then in json.loads((release / "skill-answers.json").read_bytes()).items():
            output = await ctx.run(Extractor(skill=skill), text)
            assert output.model_dump(mode="json") == then["output"]
            confidence = (await skill.attempt(ctx, text)).confidence
            assert confidence == pytest.approx(then["confidence"], rel=0.01, abs=0)
    await model.aclose()


@pytest.mark.anyio
async def test_durable_runs_of_the_first_format_go_on_and_repeat_nothing(tmp_path):
    effects = []
    database = shutil.copy(RELEASE.with_name("durable-runs-1.db"), tmp_path)
    async with service(database, effects) as orchestra:
        greeted, waiting = await orchestra.runs("zoë")
        assert (greeted.output, greeted.cost) == ("Noted: Grüß dich", 0.25)
        [denied] = await orchestra.runs("denied")
        assert (denied.status, "Too early." in str(denied.error)) == ("error", True)

        [survey] = await orchestra.recover()
        assert (survey.output, survey.cost) == ([date(2026, 3, day) for day in (1, 2, 3)], 0.75)

        water, sell = await orchestra.approvals()
        assert (water.run, water.arguments) == (waiting.id, {"bed": 1, "litres": 40})
        assert (await orchestra.approve(sell.id)).output == "7 kg of leek at 2"
        await orchestra.approve(water.id)
        assert effects == ["sown 3", "water 1 40", "model: Watered."]

        await orchestra.run(orchestra.agents["keeper"], "Thanks", session="zoë")
        assert [text for each in await orchestra.history("zoë") if (text := each["content"])] == [
            *("Grüß dich", "Noted: Grüß dich"),
            *("Water bed 1", "This waits for a person's approval: water"),
            *("Watered.", "Noted: Watered."),
            *("Thanks", "Noted: Thanks"),
        ]

"""A taught tiny model in agents and in the server. The deep model is a fake."""

import json
import math
import shutil
import threading
from pathlib import Path
from typing import Literal

import openai
import pytest
from pydantic import create_model

from orchestra import Escalate, Extractor, InputError, ModelAgent, Orchestra, Skill, teach
from orchestra.testing import FunctionModel
from orchestra_agents.skills.folder import SLOT_WEIGHTS, StoredSkill, read_skill, write_skill
from tests.server.harness import command_server
from tests.teaching.toy import Lamp, lamps

pytestmark = pytest.mark.anyio
AGENT = ModelAgent("lamp", "Describe the lamp.", output=Lamp)
TEXTS = [row["text"] for row in lamps(24, seed=2)]
OFF_TOPIC = "Please book a table for two"


def always(colour):
    return FunctionModel(lambda request: {"colour": colour, "blinks": None})


async def test_a_text_of_another_chore_is_unsure_and_goes_on(taught):
    async with Orchestra(taught.model) as orchestra:
        output = (await orchestra.run(Extractor(Lamp, skill=taught.skill), OFF_TOPIC)).output
        alone = (await orchestra.run(Escalate(AGENT, skill=taught.skill), OFF_TOPIC)).output
        endless = (await orchestra.run(Extractor(skill=taught.skill), "red lamp " * 9000)).output
    assert isinstance(output.value, Lamp)
    assert output.unsure == endless.unsure == ["colour", "blinks"]
    assert set(endless.confidence.values()) == {0} and not alone.verified
    assert alone.reasons[0] == (
        "The text is unlike the examples. They seldom have the words: a, book, for, please, table."
    )
    async with Orchestra(taught.model, always("blue")) as orchestra:
        result = await orchestra.run(Escalate(AGENT, skill=taught.skill), OFF_TOPIC)
    assert (result.output.rung, result.output.value) == ("deep", Lamp(colour="blue"))
    assert result.steps.attributes["escalation"] == "low confidence"


async def test_a_check_can_fail_a_sure_answer_but_its_doubt_cannot(taught):
    async with Orchestra(taught.model, always("blue")) as orchestra:
        rungs = []
        for check in (None, lambda *_: 0.1, lambda *_: False):
            agent = Escalate(AGENT, skill=taught.skill, check=check)
            rungs.append([answer.rung for answer in (await orchestra.map(agent, TEXTS)).output])
    assert "fast" in rungs[0] and rungs[1] == rungs[0] and set(rungs[2]) == {"deep"}


async def test_audits_show_drift(taught, caplog):
    async with Orchestra(taught.model, always("blue")) as orchestra:
        result = await orchestra.map(Escalate(AGENT, skill=Skill(taught.skill, audit=1)), TEXTS)
    audits = [step.attributes.get("audit") for step in result.steps.children]
    assert {"agreed", "differed"} <= set(audits)
    assert "The deep model differed from the skill lamps" in caplog.text


async def test_the_deep_models_accepted_answers_are_recorded(tmp_path):
    path = tmp_path / "new" / "examples.jsonl"
    async with Orchestra(always("red"), always("blue")) as orchestra:
        await orchestra.run(Escalate(AGENT, record=path), "unchecked")
        checked = Escalate(AGENT, record=path, check=lambda _, text, lamp: lamp.colour in text)
        await orchestra.map(checked, ["red", "blue", "green"])
    expected = {"colour": "blue", "blinks": None}
    assert list(map(json.loads, path.read_text().splitlines())) == [
        {"text": text, "expected": expected} for text in ("unchecked", "blue")
    ]
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        (Literal["x", "y"], "differs in the .* of the answer"),
        (create_model("Lamp", __base__=Lamp, colour=Literal["red", "green"]), "options of colour"),
        (create_model("Lamp", __base__=Lamp, blinks=Literal[True]), "presence of blinks"),
        (create_model("Lamp", __base__=Lamp, watts=int), "fields of the answer"),
    ],
)
def test_another_schema_is_refused(taught, other, difference):
    with pytest.raises(InputError, match=f"was taught the fields colour, blinks.*{difference}"):
        Escalate(ModelAgent("a", "b", output=other), skill=taught.skill)


async def test_a_skill_that_is_taught_again_takes_over_whole(taught, tmp_path):
    folder = shutil.copytree(taught.skill, tmp_path / "lamps")
    (folder / "notes.txt").write_text("The user's own.")
    served, rows = Skill(folder), lamps(120)
    for row in rows:
        row["expected"]["colour"] = {"red": "blue", "blue": "red"}[row["expected"]["colour"]]
    async with Orchestra("none") as orchestra, orchestra.context("serving") as ctx:
        before = await served.attempt(ctx, "12345 red lamp")
        report = await teach(
            orchestra, Lamp, rows, folder, error_rate=0.3, backbone=taught.backbone
        )
        after = await served.attempt(ctx, "12345 red lamp")
        assert (
            served.manifest.threshold == report.threshold != Skill(taught.skill).manifest.threshold
        )
        assert len([*folder.glob("weights-*")]) == 1 and (folder / "notes.txt").exists()
        shutil.rmtree(folder)
        assert (await served.attempt(ctx, "12345 red lamp")).record == after.record
    assert (before.record["colour"], after.record["colour"]) == ("red", "blue")


def test_a_folder_that_is_being_replaced_always_reads_as_one_skill(taught, tmp_path):
    stored, stop = read_skill(taught.skill), threading.Event()

    def version(number):
        manifest = stored.manifest.model_copy(update={"threshold": number / 10})
        return StoredSkill(manifest, {SLOT_WEIGHTS: bytes([number]) * 100_000})

    def rewrite():
        for number in range(300):
            write_skill(tmp_path, version(number % 10))
        stop.set()

    write_skill(tmp_path, version(9))
    (writer := threading.Thread(target=rewrite)).start()
    while not stop.is_set():
        found = read_skill(tmp_path)
        assert found.files[SLOT_WEIGHTS][0] / 10 == found.manifest.threshold
    writer.join()


def test_teaching_over_the_first_format_leaves_none_of_its_files(taught, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "released/5c15977/skill", tmp_path / "old")
    write_skill(folder, read_skill(taught.skill))
    assert sorted(path.name for path in folder.rglob("*.*")) == ["skill.json", SLOT_WEIGHTS]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("skill.json", b'{"format": "orchestra-skill/3"}', "Upgrade Orchestra"),
        ("skill.json", b'{"format": "orchestra-skill/1"}', "wrong at backbone"),
        ("skill.json", b'{"form', "cannot be read"),
        ("*/slots.safetensors", b"version https://git-lfs", "not those that were taught"),
    ],
)
def test_a_damaged_folder_is_named(taught, tmp_path, name, content, message):
    shutil.copytree(taught.skill, tmp_path / "copy")
    next((tmp_path / "copy").glob(name)).write_bytes(content)
    with pytest.raises(InputError, match=message):
        Skill(tmp_path / "copy")


def test_the_server_offers_it_as_a_model_and_as_an_agent(taught, tmp_path):
    arguments = "serve", "--model", "none", "--skill", str(taught.skill)
    with command_server(tmp_path, *arguments) as server:
        address = f"{str(server.client.base_url).rstrip('/')}/v1"
        client = openai.OpenAI(base_url=address, api_key="dummy", max_retries=0)
        assert "lamps" in [model.id for model in client.models.list()]
        asked = {"model": "lamps", "messages": [{"role": "user", "content": "12345 red lamp"}]}
        reply = client.chat.completions.create(**asked, logprobs=True)
        pieces = client.chat.completions.create(**asked, stream=True)
        streamed = "".join(piece.choices[0].delta.content or "" for piece in pieces)
        parsed = client.chat.completions.parse(**asked, response_format=Lamp).choices[0].message
        with pytest.raises(openai.BadRequestError, match="this schema differs in the fields"):
            client.chat.completions.parse(**asked, response_format=create_model("Other", a=int))
        strange = client.responses.create(model="lamps", input=OFF_TOPIC)
        by_agent = server.client.post("/v1/agents/lamps", json={"text": "12345 red lamp"}).json()
    [choice] = reply.choices
    assert parsed.parsed == Lamp(colour="red")
    assert json.loads(choice.message.content) == {"colour": "red", "blinks": None}
    assert (streamed, json.loads(streamed)) == (choice.message.content, by_agent["value"])
    assert math.exp(choice.logprobs.content[0].logprob) == pytest.approx(reply.skill["confidence"])
    assert (reply.model, strange.skill["sure"]) == ("lamps", False)

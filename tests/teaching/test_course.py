"""Teaching, on a tiny model with random weights. The deep model is a fake."""

import json
import threading

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from orchestra import Escalate, InputError, ModelAgent, Orchestra, teach
from orchestra.cli import dispatch
from orchestra.testing import FunctionModel
from orchestra_agents.skills.shorthand import Shorthand
from orchestra_engine.adapters import student, train
from orchestra_engine.local.native.kernels import choose_kernels
from orchestra_engine.local.options import Options
from tests.engine.driving import checkpoint_of
from tests.teaching.toy import Lamp, lamps

pytestmark = pytest.mark.anyio
SHORTHAND = Shorthand(Lamp.model_json_schema())


def lessons(count):
    return [
        (SHORTHAND.request(row["text"]), SHORTHAND.write(row["text"], row["expected"]))
        for row in lamps(count)
    ]


def test_a_taught_model_answers_new_rows_and_says_how_well(taught, tmp_path, capsys):
    rows, file = lamps(40, seed=1), tmp_path / "new.jsonl"
    file.write_text("".join(json.dumps({"text": row["text"]}) + "\n" for row in rows))
    options = ["--skill", str(taught.skill), "--model", taught.model]
    assert dispatch(["run", "extractor", str(file), *options]) == 0
    outputs = [json.loads(line)["output"] for line in capsys.readouterr().out.splitlines()]
    pairs = zip(outputs, rows, strict=True)
    right = [output["value"] == row["expected"] for output, row in pairs if not output["unsure"]]
    assert len(right) >= 20 and np.mean(right) >= 0.9
    assert "With 80% confidence its error rate is at most 10%" in taught.report
    report = json.loads((taught.skill / "skill.json").read_text())["report"]
    assert report["untaught"]["right"] < 0.6 and report["taught"]["right"] > 0.9
    assert {path.suffix for path in taught.skill.iterdir()} == {".json", ".safetensors"}


def test_the_adapter_means_the_same_to_transformers(taught):
    """Merged as PEFT does, into the unfolded weights, and with no grammar."""
    config = json.loads((taught.skill / "adapter_config.json").read_text())
    tensors = load_file(taught.skill / "adapter_model.safetensors")
    for name, module in taught.oracle.named_modules():
        if name.rpartition(".")[2] in config["target_modules"]:
            down, up = (tensors.pop(f"base_model.model.{name}.lora_{s}.weight") for s in "AB")
            module.weight.data += config["lora_alpha"] / config["r"] * up.float() @ down.float()
    assert not tensors
    for sample in map(train.Trainer(taught.model, Options()).sample, lessons(8)):
        logits = taught.oracle(torch.tensor([sample.prompt + sample.answer[:-1]])).logits[0]
        assert logits[-len(sample.answer) :].argmax(1).tolist() == sample.answer


def test_int8_packing_and_recomputing_leave_the_gradient_alone(taught, monkeypatch):
    samples = list(map(train.Trainer(taught.model, Options()).sample, lessons(3)))

    def gradient(kernels, batches):
        network = student.Student(checkpoint_of(taught.model), "cpu", kernels)
        for batch in batches:
            network.loss(batch).backward()
        return torch.cat([up.grad.flatten() for up in network.ups])

    exact = gradient(None, [[sample] for sample in samples])
    assert (gradient(None, [samples]) - exact).norm() < 1e-4 * exact.norm()
    monkeypatch.setattr(student, "KEPT_TOKENS", 0)
    assert (gradient(choose_kernels(1), [samples]) - exact).norm() < 0.15 * exact.norm()


def test_an_interrupted_training_ends_with_the_same_weights(taught, tmp_path, monkeypatch):
    trainer, rounds = train.Trainer(taught.model, Options()), [lessons(24)] * 2
    whole = trainer.train(rounds, tmp_path / "whole", threading.Event())
    stop, calls, loss = threading.Event(), [], student.Student.loss

    def counted(self, batch):
        calls.append(batch)
        if len(calls) == 5:
            stop.set()
        return loss(self, batch)

    monkeypatch.setattr(student.Student, "loss", counted)
    assert not (trainer.train(rounds, tmp_path, stop) / "adapter_model.safetensors").exists()
    resumed = trainer.train(rounds, tmp_path, threading.Event())
    assert len(calls) == 12
    one, other = (load_file(each / "adapter_model.safetensors") for each in (whole, resumed))
    assert all(torch.equal(one[name], other[name]) for name in one)


async def test_an_agent_is_taught_from_labels_that_are_paid_for_once(taught, tmp_path):
    agent = ModelAgent("is_red", "Is the lamp red?", output=bool, max_tokens=24, retries=0)
    deep = FunctionModel(lambda request: {"answer": "red" in request.messages[-1]["content"]})
    texts = [row["text"] for row in lamps(150)]
    async with Orchestra(taught.model, deep) as orchestra:
        report = await teach(orchestra, agent, texts, tmp_path / "skill", error_rate=0.2)
        asked = len(deep.requests)
        again = await teach(orchestra, agent, texts, tmp_path / "skill", error_rate=0.3)
        checked = Escalate(agent, skill=tmp_path / "skill")
        answers = (await orchestra.map(checked, [f"{n}123 red lamp" for n in range(9)])).output
    assert (asked, report.deep.right, report.deep.rows) == (150 + 16, 1, 16)
    assert again.taught.right == report.taught.right > 0.9 and len(deep.requests) < asked + 16 + 9
    assert all(a.value is True for a in answers) and any(a.rung == "fast" for a in answers)


async def test_a_chore_that_cannot_be_learnt_is_never_sure(taught, tmp_path):
    tosses = np.random.default_rng(0).integers(4, size=66).tolist()
    pairs = [(row["text"], toss) for row, toss in zip(lamps(66), tosses, strict=True)]
    async with Orchestra(taught.model) as orchestra:
        report = await teach(orchestra, {"enum": [0, 1, 2, 3]}, pairs, tmp_path, error_rate=0.1)
    assert (report.threshold, report.share_answered) == (None, 0)
    assert "always unsure" in str(report) and "66 more examples" in str(report)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (lamps(60), {}, "fewer than 135. Add 75 more"),
        (lamps(140), {"error_rate": 5}, "error rate is 5"),
        ([*lamps(140), {"text": "x"}], {}, "no answer, the first at Example 141"),
        ([*lamps(140), ("x " * 3000, {"colour": "red"})], {}, "Example 141 takes .* tokens"),
        ([*lamps(140), ("x", {"colour": "green"})], {}, "Example 141 breaks the schema .colour"),
    ],
)
async def test_what_cannot_work_is_refused_at_once(taught, tmp_path, rows, options, message):
    async with Orchestra(taught.model) as orchestra:
        with pytest.raises(InputError, match=message):
            await teach(orchestra, Lamp, rows, tmp_path, **options)

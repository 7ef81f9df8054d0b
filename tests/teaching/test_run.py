"""Teaching, on tiny models with random weights. The deep model is a fake."""

import json
import threading

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from orchestra import Escalate, Extractor, InputError, ModelAgent, ModelLoadError, Orchestra, teach
from orchestra.cli import dispatch
from orchestra.teaching import planning
from orchestra.teaching.variations import Variations
from orchestra.testing import FunctionModel
from orchestra_agents.skills.shorthand import Shorthand
from orchestra_engine.local.native.kernels import choose_kernels
from orchestra_engine.local.options import Options
from orchestra_engine.training.causal import network as causal_network
from orchestra_engine.training.causal.trainer import AdapterTrainer
from orchestra_engine.training.records.network import TrainableEncoder
from orchestra_engine.training.records.trainer import SlotTrainer
from tests.engine.driving import checkpoint_of
from tests.engine.tiny import GRANITE_4, save_tiny
from tests.teaching.toy import Errand, Lamp, errands, lamps

pytestmark = pytest.mark.anyio
SHORTHAND = Shorthand(Lamp.model_json_schema())


def request_pairs(count):
    return [
        (SHORTHAND.request(row["text"]), SHORTHAND.write(row["text"], row["expected"]))
        for row in lamps(count)
    ]


def test_a_taught_model_answers_new_rows_and_says_how_well(taught, tmp_path, capsys):
    rows, file = lamps(40, seed=1), tmp_path / "new.jsonl"
    file.write_text("".join(json.dumps({"text": row["text"]}) + "\n" for row in rows))
    options = ["--skill", str(taught.skill), "--model", "a/model-that-is-never-loaded"]
    assert dispatch(["run", "extractor", str(file), *options]) == 0
    outputs = [json.loads(line)["output"] for line in capsys.readouterr().out.splitlines()]
    pairs = zip(outputs, rows, strict=True)
    right = [output["value"] == row["expected"] for output, row in pairs if not output["unsure"]]
    assert len(right) >= 20 and np.mean(right) >= 0.9
    assert "With 95% confidence its error rate is at most 10%" in taught.report
    assert "Chosen from options: colour, blinks." in taught.report
    assert json.loads((taught.skill / "skill.json").read_text())["report"]["taught"]["right"] > 0.9


async def test_a_choice_of_tool_with_lists_numbers_and_dates(taught, tmp_path):
    rows = errands(60, seed=1)
    async with Orchestra("none") as orchestra:
        settings = {"error_rate": 0.1, "backbone": taught.backbone}
        report = await teach(orchestra, Errand, errands(450), tmp_path, **settings)
        agent = Extractor(Errand, skill=tmp_path)
        outputs = (await orchestra.map(agent, [row["text"] for row in rows])).output
        one = (await orchestra.run(agent, "visit Le Mans on 14.03.2031")).output
    right = [o.value == Errand(**row["expected"]) for o, row in zip(outputs, rows, strict=True)]
    assert np.mean(right) >= 0.9 and report.share_answered > 0.5 and not report.written
    assert (one.spans["call.day"].text, one.spans["call.place"].start) == ("14.03.2031", 6)
    assert one.confidence["call"] <= one.confidence["call.place"] <= 1


async def test_free_text_is_written_by_the_causal_model(taught, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "LABEL_COUNT", 1000)  # or its two wordings would be options

    class Described(Lamp):
        mood: str

    rows = lamps(240)
    for row in rows:
        row["expected"]["mood"] = {"red": "blue", "blue": "red"}[row["expected"]["colour"]]
    settings = {"error_rate": 0.2, "backbone": taught.backbone}
    async with Orchestra("none") as orchestra:
        with pytest.raises(InputError, match="mood has to be written by a local model, because"):
            await teach(orchestra, Described, rows, tmp_path, **settings)
    async with Orchestra(taught.model) as orchestra:
        report = await teach(orchestra, Described, rows, tmp_path, **settings)
        output = (await orchestra.run(Extractor(skill=tmp_path), "77 winking red lamp")).output
    assert report.fields == {"colour": "chosen", "blinks": "chosen", "mood": "written"}
    assert output.value == {"colour": "red", "blinks": True, "mood": "blue"}
    assert report.taught.right > 0.9
    save_tiny(tmp_path / "other", "granitemoehybrid", seed=1, **GRANITE_4)
    async with Orchestra(tmp_path / "other") as orchestra:
        with pytest.raises(ModelLoadError, match=f"was trained on {taught.model}"):
            await orchestra.run(Extractor(skill=tmp_path), "77 red lamp")


def test_the_adapter_means_the_same_to_transformers(taught, tmp_path):
    """Merged as PEFT does, into the unfolded weights, and with no grammar."""
    trainer = AdapterTrainer(taught.model, Options())
    folder = trainer.train([request_pairs(160)] * 5, tmp_path, threading.Event())
    config = json.loads((folder / "adapter_config.json").read_text())
    tensors = load_file(folder / "adapter_model.safetensors")
    oracle = transformers.AutoModelForCausalLM.from_pretrained(taught.model)
    for name, module in oracle.named_modules():
        if name.rpartition(".")[2] in config["target_modules"]:
            down, up = (tensors.pop(f"base_model.model.{name}.lora_{s}.weight") for s in "AB")
            module.weight.data += config["lora_alpha"] / config["r"] * up.float() @ down.float()
    assert not tensors
    for sample in map(trainer.sample, request_pairs(8)):
        logits = oracle(torch.tensor([sample.prompt + sample.answer[:-1]])).logits[0]
        assert logits[-len(sample.answer) :].argmax(1).tolist() == sample.answer


def test_an_interrupted_training_of_slots_ends_with_the_same_weights(taught, tmp_path, monkeypatch):
    pairs = [(row["text"], row["expected"]) for row in errands(12)]
    plan = planning.plan_slots(Shorthand(Errand.model_json_schema()).fields, pairs)
    epochs = Variations(plan.slots, [plan.sample(*pair) for pair in pairs]).epoch
    trainer = SlotTrainer(taught.backbone, Options())
    stop, calls, loss = threading.Event(), [], TrainableEncoder.loss

    def counted(self, batch):
        calls.append(batch)
        if len(calls) == 5:
            stop.set()
        return loss(self, batch)

    monkeypatch.setattr(TrainableEncoder, "loss", counted)
    assert not trainer.train(plan.slots, epochs, tmp_path, stop).exists()
    resumed, steps = trainer.train(plan.slots, epochs, tmp_path, threading.Event()), len(calls)
    whole = trainer.train(plan.slots, epochs, tmp_path / "whole", threading.Event())
    assert len(calls) == 2 * steps and whole.read_bytes() == resumed.read_bytes()


def test_int8_packing_and_recomputing_leave_the_gradient_alone(taught, monkeypatch):
    samples = list(map(AdapterTrainer(taught.model, Options()).sample, request_pairs(3)))

    def gradient(kernels, batches):
        network = causal_network.TrainableDecoder(checkpoint_of(taught.model), "cpu", kernels)
        for batch in batches:
            network.loss(batch).backward()
        return torch.cat([up.grad.flatten() for up in network.ups])

    exact = gradient(None, [[sample] for sample in samples])
    assert (gradient(None, [samples]) - exact).norm() < 1e-4 * exact.norm()
    monkeypatch.setattr(causal_network, "KEPT_TOKENS", 0)
    assert (gradient(choose_kernels(1), [samples]) - exact).norm() < 0.15 * exact.norm()


def test_an_interrupted_training_ends_with_the_same_weights(taught, tmp_path, monkeypatch):
    trainer, rounds = AdapterTrainer(taught.model, Options()), [request_pairs(24)] * 2
    whole = trainer.train(rounds, tmp_path / "whole", threading.Event())
    stop, calls, loss = threading.Event(), [], causal_network.TrainableDecoder.loss

    def counted(self, batch):
        calls.append(batch)
        if len(calls) == 5:
            stop.set()
        return loss(self, batch)

    monkeypatch.setattr(causal_network.TrainableDecoder, "loss", counted)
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
        report = await teach(
            orchestra, agent, texts, tmp_path / "skill", error_rate=0.2, backbone=taught.backbone
        )
        asked = len(deep.requests)
        again = await teach(
            orchestra, agent, texts, tmp_path / "skill", error_rate=0.3, backbone=taught.backbone
        )
        checked = Escalate(agent, skill=tmp_path / "skill")
        answers = (await orchestra.map(checked, [f"{n}123 red lamp" for n in range(9)])).output
    assert (asked, report.deep.right, report.deep.rows) == (150 + 16, 1, 16)
    assert again.taught.right == report.taught.right > 0.9 and len(deep.requests) < asked + 16 + 9
    assert all(a.value is True for a in answers) and any(a.rung == "fast" for a in answers)


async def test_a_chore_that_cannot_be_learnt_is_never_sure(taught, tmp_path):
    tosses = np.random.default_rng(0).integers(4, size=120).tolist()
    pairs = [(row["text"], toss) for row, toss in zip(lamps(120), tosses, strict=True)]
    async with Orchestra(taught.model) as orchestra:
        report = await teach(
            orchestra,
            {"enum": [0, 1, 2, 3]},
            pairs,
            tmp_path,
            error_rate=0.1,
            backbone=taught.backbone,
        )
    assert (report.threshold, report.share_answered) == (None, 0)
    assert "always unsure" in str(report) and "120 more examples" in str(report)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (lamps(60), {}, "fewer than 177. Add 117 more"),
        (lamps(240), {"error_rate": 5}, "error rate is 5"),
        ([*lamps(240), {"text": "x"}], {}, "no answer, the first at Example 241"),
        ([*lamps(240), ("x " * 3000, {"colour": "red"})], {}, "Example 241 takes .* tokens"),
        ([*lamps(240), ("x", {"colour": "green"})], {}, "Example 241 breaks the schema .colour"),
    ],
)
async def test_what_cannot_work_is_refused_at_once(taught, tmp_path, rows, options, message):
    async with Orchestra(taught.model) as orchestra:
        with pytest.raises(InputError, match=message):
            await teach(orchestra, Lamp, rows, tmp_path, backbone=taught.backbone, **options)

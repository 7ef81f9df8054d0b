"""`orchestra distill`, the file that it writes, and the denoisers that we ship."""

import json
import random
from queue import SimpleQueue

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from orchestra import Request
from orchestra.cli import dispatch
from orchestra_engine.errors import ModelLoadError
from orchestra_engine.local.canvas import Task
from orchestra_engine.local.causal.acceptance import AcceptanceRates
from orchestra_engine.local.causal.candidates import CandidateTokens
from orchestra_engine.local.causal.denoiser import MAX_DISTANCE, Denoiser
from orchestra_engine.local.causal.denoiser_file import SHIPPED, read_denoiser
from orchestra_engine.local.causal.denoising import Denoising, denoise
from orchestra_engine.local.causal.draft import Draft
from orchestra_engine.local.causal.seeds import NgramIndex
from orchestra_engine.local.hardware import warn_once
from orchestra_engine.training.drafter.corpus import Corpus
from orchestra_engine.training.drafter.network import DenoiserNetwork
from orchestra_engine.training.drafter.shards import RecordedAnswer, read_shard
from tests.engine.driving import ask, checkpoint_of, opened, run_together
from tests.engine.tiny import save_tiny

QUESTIONS = ["Why is the sky blue?", "How do I boil an egg?", "What is a compiler?"]


@pytest.fixture(scope="module")
def distilled(tiny, tmp_path_factory):
    """The folder, and the command that filled it."""
    folder, rng = tmp_path_factory.mktemp("distilled"), random.Random(0)
    rows = [{"instruction": rng.choice(QUESTIONS), "max_tokens": 24} for _ in range(40)]
    (folder / "prompts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = ["distill", f"{folder}/prompts.jsonl", "--model", str(tiny), "--epochs", "12"]
    command += ["--work", f"{folder}/work", "--output", f"{folder}/tiny.safetensors"]
    assert dispatch(command) == 0
    return folder, command


def run_and_count(model, requests, **options):
    with opened(model, **options) as engine:
        results = run_together(engine, requests)
    return [tokens for tokens, _ in results], sum(done.usage.passes for _, done in results)


def test_a_trained_denoiser_saves_passes_and_changes_no_token(tiny, distilled):
    requests = [ask(question, max_tokens=24) for question in QUESTIONS]
    text, passes = run_and_count(tiny, requests, denoiser="none")
    same, fewer = run_and_count(tiny, requests, denoiser=f"{distilled[0]}/tiny.safetensors")
    assert same == text
    assert fewer < 0.7 * passes
    assert "| this denoiser |" in (distilled[0] / "tiny.md").read_text()


def test_a_second_run_resumes_and_does_no_work_again(distilled):
    folder, command = distilled
    files = {path: path.stat().st_mtime_ns for path in (folder / "work").rglob("*.*")}
    assert len(files) == 2
    assert dispatch(command) == 0
    assert {path: path.stat().st_mtime_ns for path in (folder / "work").rglob("*.*")} == files


@pytest.mark.parametrize("repeats", [1, 30], ids=["short", "past the pointer's context"])
def test_inference_computes_what_was_trained(tiny, distilled, monkeypatch, repeats):
    monkeypatch.setattr("orchestra_engine.training.drafter.corpus.SHORTLIST", 12)
    checkpoint, [shard] = checkpoint_of(tiny), distilled[0].rglob("answers-*")
    answer = next(read_shard(shard))
    more = np.tile(answer.tokens[: answer.prompt_length], repeats - 1)
    tokens, picked = np.concatenate([more, answer.tokens]), answer.picked + len(more)
    answer = RecordedAnswer(tokens, answer.prompt_length + len(more), picked, answer.states)
    corpus = Corpus([answer], checkpoint)
    torch.manual_seed(0)
    network, batch = (
        DenoiserNetwork(checkpoint.embedding(), corpus).eval(),
        corpus.batch(0, len(corpus)),
    )
    with torch.no_grad():
        for parameter in (*network.blocks.parameters(), *network.output.parameters()):
            parameter += 0.05 * torch.randn_like(parameter)
        trained = network(batch).softmax(2).numpy()
    twin = Denoiser(network.export(), checkpoint.embedding(), None)
    for row, end in enumerate(picked[corpus._starts]):
        text, candidates = (
            NgramIndex(tokens[: answer.prompt_length].tolist()),
            CandidateTokens(twin),
        )
        text.extend(tokens[answer.prompt_length : end].tolist())
        twin.embed(text.tokens)
        distance = int(batch.distances[row])
        if distance == MAX_DISTANCE:
            continue
        candidates.read(text.tokens[: end - distance])
        draft = Draft(Task(prompt=[0], max_tokens=9), text, AcceptanceRates(), 9, 9, 0)
        item = Denoising(
            draft, candidates, batch.states[row].numpy().reshape(3, -1), end - distance
        )
        item.settled = batch.given[row, -1].tolist()
        denoise(twin, [item])
        columns = [*corpus.shortlist, *batch.extras[row].tolist(), None]
        expected = trained[row][:, [columns.index(token) for token in (*candidates.tokens, None)]]
        np.testing.assert_allclose(
            item.probabilities / item.probabilities.sum(1)[:, None], expected, rtol=0.02
        )


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_format_opens_with_no_weight_on_what_it_lacks(tiny, distilled, version):
    checkpoint, path = checkpoint_of(tiny), distilled[0] / f"v{version}.safetensors"
    tensors = load_file(distilled[0] / "tiny.safetensors")
    del tensors["pointer_heads"]
    lacking = {1: 64, 2: 48}[version]
    old = {name: tensors[name][:-lacking] for name in ("output.weight", "output.bias")}
    old["kinds"] = tensors["kinds"][: 2 + version]
    metadata = {"format": f"orchestra-denoiser/{version}"}
    save_file(tensors | old, path, metadata | {"backbone_fingerprint": checkpoint.fingerprint})
    read = read_denoiser(path, checkpoint)
    for name, tensor in old.items():
        np.testing.assert_array_equal(read[name][: len(tensor)], tensor)
        assert not read[name][len(tensor) :].any()
    requests = [ask(question, max_tokens=24) for question in QUESTIONS]
    text, passes = run_and_count(tiny, requests, denoiser="none")
    same, fewer = run_and_count(tiny, requests, denoiser=str(path))
    assert same == text
    assert fewer < passes


def test_a_denoiser_refuses_another_backbone(tmp_path, distilled):
    save_tiny(tmp_path, seed=1)
    file = f"{distilled[0]}/tiny.safetensors"
    with pytest.raises(ModelLoadError, match="was trained for"), opened(tmp_path, denoiser=file):
        pass


def test_a_backbone_without_a_denoiser_says_so(tiny, caplog):
    warn_once.cache_clear()
    with opened(tiny) as engine:
        assert engine.family.description == "seeded canvases"
    assert "has no trained denoiser" in caplog.text


@pytest.mark.parametrize(
    ("text", "words"),
    [('{"instruction": "a"}\n{"instr', "line 2"), ("{}", "no prompt"), ("", "0 prompts")],
)
def test_bad_prompts_are_named(tiny, tmp_path, capsys, text, words):
    (tmp_path / "p.jsonl").write_text(text)
    assert dispatch(["distill", f"{tmp_path}/p.jsonl", "--model", str(tiny)]) == 2
    assert words in capsys.readouterr().err


def test_each_shipped_denoiser_is_small_and_has_a_card():
    files = sorted(SHIPPED.glob("*.safetensors"))
    assert len(files) == 3
    for file in files:
        assert file.stat().st_size <= 20_000_000
        assert "Tokens a pass" in file.with_suffix(".md").read_text()


def test_the_shipped_denoiser_beats_seeds_alone(small_model):
    requests = [ask(question, max_tokens=48) for question in QUESTIONS]
    text, passes = run_and_count(small_model, requests, denoiser="none")
    same, fewer = run_and_count(small_model, requests)
    assert same == text
    assert fewer < 0.9 * passes


def test_the_canvas_is_streamed_from_noise_to_settled(engine):
    chunks, states, done = SimpleQueue(), set(), None
    request = Request(messages=ask(QUESTIONS[0]).messages, max_tokens=24, show_canvas=True)
    engine.runner.submit([engine.prepare(request, chunks.put)[0]])
    while done is None:
        chunk = chunks.get()
        states |= {cell.state for cell in chunk.canvas or ()}
        done = chunk.completion
    assert states == {"noise", "draft", "settled"}

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from orchestra import Context, Orchestra, agent
from orchestra_engine.encoders import load_encoder
from orchestra_engine.encoders.encoder import LocalEncoder
from orchestra_engine.encoders.graphs import graph_file
from orchestra_engine.encoders.session import CACHE_FOLDER
from orchestra_engine.errors import ModelLoadError, UnsupportedError
from orchestra_engine.hub import load_tokenizer, require_file

pytestmark = pytest.mark.anyio

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TINY = {
    "hidden_size": 32,
    "pooler_hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.1,
    "pad_token_id": 0,
}
TEXTS = ["A cat sleeps on the mat.", "A cat sleeps there.", "Interest rates rose again. " * 30]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / CACHE_FOLDER


def random_checkpoint(folder, family, loader, **extras):
    """Saves a tiny model, and gives what transformers makes of one text or pair."""
    import torch
    import transformers

    torch.manual_seed(0)
    tokenizer = load_tokenizer(MINILM)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=tokenizer.get_vocab_size(), **TINY, **extras
    )
    model = getattr(transformers, loader).from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text("{}")

    @torch.no_grad()
    def reference(*texts):
        encoding = tokenizer.encode(*texts)
        segments = {"token_type_ids": torch.tensor([encoding.type_ids])} if family == "bert" else {}
        return model(torch.tensor([encoding.ids]), **segments)[0][0].numpy()

    return reference


@pytest.mark.parametrize("family", ["roberta", "distilbert", "modernbert"])
async def test_a_folder_of_any_architecture_embeds_as_transformers_does(tmp_path, cache, family):
    extras = {"local_attention": 32} if family == "modernbert" else {}
    reference = random_checkpoint(tmp_path, family, "AutoModel", **extras)
    for text, vector in zip(TEXTS, await LocalEncoder(str(tmp_path)).embed(TEXTS), strict=True):
        expected = reference(text).mean(axis=0)
        assert vector @ expected / np.linalg.norm(expected) > 0.999


async def test_a_classifier_scores_as_transformers_does_and_is_read_again_once_changed(
    tmp_path, cache
):
    for labels in (3, 2):
        reference = random_checkpoint(
            tmp_path, "bert", "AutoModelForSequenceClassification", num_labels=labels
        )
        pairs = [(text, TEXTS[0]) for text in TEXTS]
        for pair, row in zip(pairs, await LocalEncoder(str(tmp_path)).score(pairs), strict=True):
            assert list(row) == [f"label_{index}" for index in range(labels)]
            assert list(row.values()) == pytest.approx(reference(*pair), abs=0.01)


@pytest.mark.parametrize(
    "name",
    [
        MINILM,
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "ibm-granite/granite-embedding-english-r2",
        "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli",
    ],
)
def test_each_default_encoder_has_its_graph(name):
    assert graph_file(json.loads(require_file(name, "config.json").read_bytes())).is_file()


def test_a_default_encoder_needs_no_torch_and_reports_to_nobody(cache):
    program = f"""
import os, sys, anyio
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
sys.modules["torch"] = sys.modules["transformers"] = None
from orchestra_engine.encoders import load_encoder
print("onnxruntime" in sys.modules, os.environ["ORT_DISABLE_TELEMETRY"])
print(anyio.run(load_encoder({MINILM!r}).embed, ["a"]).shape)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "False 1\n(1, 384)\n", done.stderr


async def test_a_damaged_or_unwritable_cache_changes_no_result(cache):
    expected = await LocalEncoder(MINILM).embed(["a"])
    [graph] = cache.glob("*/model.onnx")
    graph.write_bytes(graph.read_bytes()[:1000])
    assert await LocalEncoder(MINILM).embed(["a"]) == pytest.approx(expected)
    shutil.rmtree(cache)
    cache.touch()
    assert await LocalEncoder(MINILM).embed(["a"]) == pytest.approx(expected)


async def test_vectors_are_unit_and_do_not_depend_on_their_batch():
    encoder = load_encoder(MINILM)
    texts = ["A cat sleeps.", "The kitten is napping on the sofa.", "Interest rates rose."]
    together = await encoder.embed(texts)
    assert np.linalg.norm(together, axis=1) == pytest.approx(1, abs=1e-4)
    assert (await encoder.embed(texts[:1]))[0] @ together[0] > 0.999
    assert together[0] @ together[1] > together[0] @ together[2] + 0.3
    assert load_encoder(MINILM) is encoder


async def test_empty_huge_and_broken_text_is_embedded():
    encoder = load_encoder(MINILM)
    assert (await encoder.embed([])).shape == (0, 384)
    assert np.isfinite(await encoder.embed(["", "word " * 10**6, "\ud800\0"])).all()


async def test_a_cross_encoder_scores_pairs_and_an_embedder_does_not():
    reranker = load_encoder("cross-encoder/ms-marco-MiniLM-L6-v2")
    question = "What is the capital of France?"
    scores = await reranker.score([(question, "Paris is its capital."), (question, "Bees hum.")])
    [right], [wrong] = (score.values() for score in scores)
    assert right > wrong
    with pytest.raises(UnsupportedError, match="cannot embed"):
        await reranker.embed(["a"])
    with pytest.raises(UnsupportedError, match="cannot score"):
        await load_encoder(MINILM).score([("a", "b")])


async def test_a_damaged_folder_is_named_on_first_use(tmp_path):
    (tmp_path / "config.json").write_text("{")
    (tmp_path / "model.safetensors").write_text("")
    encoder = load_encoder(str(tmp_path))
    with pytest.raises(ModelLoadError, match="cannot be read"):
        await encoder.embed(["a"])


async def test_the_wait_for_an_encoders_weights_is_traced_as_loading():
    @agent
    async def embeds_twice(ctx: Context, text: str) -> None:
        encoder = await ctx.encoder(MINILM)
        await encoder.embed([text])
        await encoder.embed([text])

    async with Orchestra(model=None, deep_model=None) as orchestra:
        runs = [await orchestra.run(embeds_twice, "a") for _ in range(2)]
    kinds = [[step.kind for step in run.steps.children] for run in runs]
    assert kinds == [["load", "embed", "embed"], ["embed", "embed"]]

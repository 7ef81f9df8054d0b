import numpy as np
import pytest
import torch
import transformers

from orchestra_engine.encoders import load_encoder
from orchestra_engine.encoders.bert import Bert, is_bert_embedder
from orchestra_engine.encoders.linear import pack_linear_layers
from orchestra_engine.encoders.modernbert import ModernBert
from orchestra_engine.errors import ModelLoadError, UnsupportedError

pytestmark = pytest.mark.anyio

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TINY = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "initializer_range": 0.3,
    "pad_token_id": 1,
}


@pytest.mark.parametrize("family", ["bert", "mpnet", "modernbert"])
@torch.no_grad()
def test_hidden_states_match_transformers(tmp_path, family):
    torch.manual_seed(0)
    extras = {"local_attention": 8} if family == "modernbert" else {}
    config = transformers.AutoConfig.for_model(family, **TINY, **extras)
    reference = transformers.AutoModel.from_config(config).eval()
    reference.save_pretrained(tmp_path)
    settings, weights = reference.config.to_dict(), tmp_path / "model.safetensors"
    if family == "modernbert":  # published checkpoints spell these as transformers 4 did
        older = {"global_rope_theta": 160000.0, "local_rope_theta": 10000.0}
        ours = ModernBert({"global_attn_every_n_layers": 3, **settings, **older}, weights)
    else:
        assert is_bert_embedder(settings)
        ours = Bert(settings, weights)
    pack_linear_layers(ours)
    ids, mask = torch.randint(2, 50, (2, 40)), torch.ones(2, 40, dtype=torch.long)
    ids[1, 13:], mask[1, 13:] = 1, 0
    expected, real = reference(input_ids=ids, attention_mask=mask)[0], mask.bool()
    torch.testing.assert_close(ours(ids, mask)[0][real], expected[real], atol=1e-3, rtol=1e-3)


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

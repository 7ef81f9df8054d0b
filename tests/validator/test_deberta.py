import pytest
import torch
from transformers import DebertaV2Config, DebertaV2ForSequenceClassification

from orchestra_engine.encoders.deberta import DebertaClassifier, is_deberta_classifier


@pytest.mark.parametrize("length", [2, 7, 40])
@torch.no_grad()
def test_logits_match_transformers(tmp_path, length):
    torch.manual_seed(0)
    config = DebertaV2Config(
        vocab_size=50,
        hidden_size=32,
        pooler_hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_labels=3,
        initializer_range=0.3,
        max_position_embeddings=32,
        position_buckets=8,
        relative_attention=True,
        share_att_key=True,
        position_biased_input=False,
        norm_rel_ebd="layer_norm",
        pos_att_type=["p2c", "c2p"],
    )
    reference = DebertaV2ForSequenceClassification(config).eval()
    reference.save_pretrained(tmp_path)
    settings = reference.config.to_dict()
    assert is_deberta_classifier(settings)
    ids, mask = torch.randint(1, 50, (2, length)), torch.ones(2, length, dtype=torch.long)
    mask[1, length // 2 :] = 0
    [logits] = DebertaClassifier(settings, tmp_path / "model.safetensors")(ids, mask)
    torch.testing.assert_close(logits, reference(ids, mask).logits, atol=1e-4, rtol=1e-4)

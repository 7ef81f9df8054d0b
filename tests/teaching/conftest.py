import json
from contextlib import redirect_stdout
from io import StringIO
from types import SimpleNamespace

import pytest

from orchestra.cli import dispatch
from orchestra_engine.training.causal import trainer
from tests.engine.tiny import GRANITE_4, save_tiny
from tests.records.tiny import save_tiny_encoder
from tests.teaching.toy import Lamp, errands, lamps

SHARP = {"logits_scaling": 0.5, "embedding_multiplier": 2}  # so that it can become certain
LEARNING_RATE = 8e-4  # random weights have further to go than trained ones


@pytest.fixture(scope="session")
def taught(tmp_path_factory):
    """A tiny encoder, taught once from the command line, and a tiny Granite."""
    folder, rows = tmp_path_factory.mktemp("teaching"), lamps(300)
    model, backbone, skill = str(folder / "model"), str(folder / "backbone"), folder / "lamps"
    corpus = [f"{row['text']} {json.dumps(row['expected'])}" for row in rows]
    save_tiny(model, "granitemoehybrid", corpus=corpus, **GRANITE_4 | SHARP)
    save_tiny_encoder(backbone, corpus=[row["text"] for row in rows + errands(200)])
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "schema.json").write_text(json.dumps(Lamp.model_json_schema()))
    command = ["teach", str(folder / "rows.jsonl"), "--schema", str(folder / "schema.json")]
    command += ["--output", str(skill), "--backbone", backbone, "--error-rate", "0.1"]
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(StringIO()) as printed:
        patch.setenv("ORCHESTRA_CACHE_DIR", str(folder / "cache"))
        patch.setenv("ORCHESTRA_MODEL", "a/model-that-is-never-loaded")
        assert dispatch(command) == 0
    return SimpleNamespace(model=model, backbone=backbone, skill=skill, report=printed.getvalue())


@pytest.fixture(autouse=True)
def private_cache_and_quick_learning(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ORCHESTRA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(trainer, "LEARNING_RATE", LEARNING_RATE)

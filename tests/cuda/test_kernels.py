"""The static-shape pass against plain torch, on a GPU or in the interpreter."""

from dataclasses import replace

import numpy as np
import pytest

from orchestra_engine.local.adapter import Adapter, Update
from orchestra_engine.local.passes import Segment
from orchestra_engine.local.picking import pick
from orchestra_engine.local.pytorch.eager import EagerBackend

SIZE = 301


def segment(count, start=0, *, pages, **fields):
    tokens = np.random.default_rng([count, start]).integers(SIZE, size=count).tolist()
    asked = {"reads": range(count), "labels": range(SIZE), "wants_states": True, **fields}
    return Segment(tokens=tokens, start=start, pages=pages, **asked)


def assert_alike(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.tokens == theirs.tokens
        for name in ("logits", "states", "confidence", "entropy"):
            if getattr(theirs, name) is None:
                assert getattr(ours, name) is None
            else:
                assert getattr(ours, name) == pytest.approx(getattr(theirs, name), abs=2e-4)


def assert_matches_torch(backend, checkpoint, passes):
    oracle = EagerBackend(checkpoint, backend.page_count, "cpu", "float32")
    for segments in passes:
        assert_alike(backend.run(segments), oracle.run(segments))


@pytest.mark.parametrize("kind", ["llama", "biased", "normed", "granite", "no_rope"])
def test_a_mixed_batch_over_scattered_and_shared_pages_matches_torch(backend, checkpoint, kind):
    passes = [
        [segment(23, pages=[9, 2], reads=[0, 22]), segment(5, pages=[4], reads=[])],
        [
            segment(1, 23, pages=[9, 2]),
            segment(3, 16, pages=[9, 30]),
            segment(2, 5, pages=[4], labels=None, wants_states=False, wants_confidence=True),
        ],
    ]
    assert_matches_torch(backend(kind), checkpoint(kind), passes)


def test_a_segment_with_an_adapter_joins_the_batch(backend, checkpoint):
    model, rng = checkpoint("llama"), np.random.default_rng(0)

    def update(modules):
        shapes = (2, modules[0].inputs), (sum(module.outputs for module in modules), 2)
        return Update(*(0.1 * rng.standard_normal(shape, np.float32) for shape in shapes))

    adapter = Adapter(b"a", [list(map(update, model.modules(index))) for index in range(2)])
    passes = [[segment(3, pages=[1], adapter=adapter), segment(3, pages=[2])]]
    assert_matches_torch(backend("llama"), model, passes)


@pytest.mark.parametrize("visible", [[20] * 20, [8] * 8 + [16] * 8 + [20] * 4])
def test_full_and_block_causal_attention_match_torch(backend, checkpoint, visible):
    passes = [[segment(20, pages=[3, 1], visible=visible, reads=[0, 9, 19])]]
    assert_matches_torch(backend("llama"), checkpoint("llama"), passes)


def test_a_context_longer_than_one_round_of_lanes_matches_torch(backend, checkpoint):
    pages = [0, 1, 1] * 25
    passes = [[segment(32, pages=pages, reads=[])], [segment(3, 1200, pages=[*pages, 2])]]
    assert_matches_torch(backend("llama"), checkpoint("llama"), passes)


def test_passes_beyond_the_largest_bucket_and_chunk_match_torch(backend, checkpoint, monkeypatch):
    built = backend("biased")
    monkeypatch.setattr("orchestra_engine.local.pytorch.cuda.backend.BUCKETS", (16,))
    monkeypatch.setattr("orchestra_engine.local.pytorch.cuda.network.LOGIT_ROWS", 16)
    monkeypatch.setattr("orchestra_engine.local.pytorch.eager.LOGIT_ROWS", 16)
    monkeypatch.setattr(built, "_graphs", {})
    batch = [segment(9, pages=[0], reads=[1, 2, 8]), segment(9, pages=[1], reads=[8])]
    long = segment(17, pages=[2, 3], visible=[17] * 17)
    assert_matches_torch(built, checkpoint("biased"), [[*batch, long]])


def test_an_answer_larger_than_the_usual_buffer_is_whole(backend):
    from orchestra_engine.local.pytorch.cuda.backend import TransferBuffers

    built, asked = backend("biased"), [segment(2, pages=[0])]
    expected, usual = built.run(asked), built._buffers
    built._buffers = TransferBuffers(built.cache.device, 4096, 8)
    try:
        assert_alike(built.run(asked), expected)
    finally:
        built._buffers = usual


@pytest.mark.parametrize(
    ("temperature", "top_p"), [(0, 1), (1, 1), (0.7, 0.9), (2, 0.3), (1, 1e-9), (1e-60, 1)]
)
def test_picks_equal_the_hosts_from_the_same_logits(backend, temperature, top_p):
    rng = np.random.default_rng(0)
    masks = [np.packbits(rng.random(SIZE) < share, bitorder="little") for share in (0.02, 0.5)]
    asked = segment(
        4,
        pages=[0],
        temperature=temperature,
        top_p=top_p,
        draws=[0.03, 0.41, 0.77, 0.98],
        allowed=[None, *masks, masks[0]],
        wants_confidence=True,
    )
    [found] = backend("biased").run([asked])
    assert_alike([found], [pick(asked, found.logits.copy(), found.states)])


def test_the_trial_passes_right_kernels_and_stops_wrong_ones(checkpoint, device, monkeypatch):
    from orchestra_engine.local.pytorch.cuda import network, trial

    monkeypatch.setattr(trial, "WIDTHS", (3,))
    trial.compare_with_torch(checkpoint("biased"), device, "float32")
    monkeypatch.setattr(network.Pass, "_attend", lambda self, _: self._mixed.zero_())
    with pytest.raises(ArithmeticError, match="differ from torch's"):
        trial.compare_with_torch(checkpoint("biased"), device, "float32")


@pytest.mark.parametrize(
    "fault",
    [
        {"tokens": [SIZE, 0]},
        {"tokens": [-1, 0]},
        {"tokens": [], "reads": []},
        {"start": 15},
        {"start": -1},
        {"start": 4095, "pages": [0] * 300},
        {"pages": [10**6]},
        {"visible": [0, 2]},
        {"visible": [17, 17]},
        {"visible": [2]},
        {"reads": [2]},
        {"labels": [SIZE]},
    ],
    ids=lambda fault: str(fault)[:30],
)
def test_a_stray_index_is_refused_before_it_reaches_the_device(backend, fault):
    built = backend("biased")
    with pytest.raises(ValueError, match=r"^A "):
        built.run([replace(segment(2, pages=[0]), **fault)])
    assert built.cache.isnan().all()

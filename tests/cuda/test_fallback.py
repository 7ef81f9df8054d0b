"""Which backend a device gets. The GPU is described by patches, so these run anywhere."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from orchestra_engine.errors import InputError, ModelLoadError
from orchestra_engine.local import hardware
from orchestra_engine.local.hardware import Placement, make_backend, place
from orchestra_engine.local.options import Options
from orchestra_engine.local.pytorch import eager
from orchestra_engine.local.pytorch.cuda import support

ON_GPU = Placement("cuda", "bfloat16", threads=1, page_count=4)


@pytest.fixture
def machine(monkeypatch):
    """An H100 with Triton, until a test changes it. Its backends only give their names."""
    facts = SimpleNamespace(capability=(9, 0), triton=True, fault=None, free=80 * 2**30)

    def trial(*_):
        if facts.fault:
            raise facts.fault

    module = SimpleNamespace(CudaBackend=lambda *_: "kernels", compare_with_torch=trial)
    for name in ("backend", "trial"):
        monkeypatch.setitem(sys.modules, f"orchestra_engine.local.pytorch.cuda.{name}", module)
    monkeypatch.setattr(eager, "EagerBackend", lambda *_: "plain torch")
    monkeypatch.setattr(support, "find_spec", lambda _: facts.triton)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: facts.capability)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (facts.free, facts.free))
    monkeypatch.setattr(hardware, "choose_device", lambda _: "cuda")
    hardware.warn_once.cache_clear()
    return facts


def test_a_recent_gpu_gets_the_kernels_without_a_word(checkpoint, machine, caplog):
    assert make_backend(checkpoint("llama"), ON_GPU) == "kernels"
    assert not caplog.records


@pytest.mark.parametrize(
    ("kind", "facts", "reason"),
    [
        ("llama", {"triton": False}, "triton is not installed"),
        ("llama", {"capability": (7, 5)}, "capability is 7.5"),
        ("llama", {"fault": RuntimeError("at 3:1\nFailed to find C compiler.\n")}, "C compiler"),
        ("odd heads", {}, "heads are 24 wide"),
    ],
)
def test_plain_torch_takes_over_and_says_why_once(checkpoint, machine, caplog, kind, facts, reason):
    vars(machine).update(facts)
    assert [make_backend(checkpoint(kind), ON_GPU) for _ in range(2)] == ["plain torch"] * 2
    [message] = caplog.messages
    assert reason in message
    assert "\n" not in message


@pytest.mark.parametrize(
    ("fault", "message"),
    [(torch.OutOfMemoryError(), "ran out of memory"), (ModelLoadError("damaged"), "damaged")],
)
def test_a_fault_that_plain_torch_would_share_is_an_error(checkpoint, machine, fault, message):
    machine.fault = fault
    with pytest.raises(ModelLoadError, match=message):
        make_backend(checkpoint("llama"), ON_GPU)


@pytest.mark.parametrize(("capability", "precision"), [((8, 6), "bfloat16"), ((7, 5), "float32")])
def test_precision_follows_the_gpu(checkpoint, machine, capability, precision):
    machine.capability = capability
    assert place("model", checkpoint("llama").architecture, Options()).precision == precision


def test_the_cache_leaves_room_and_what_cannot_fit_is_refused(checkpoint, machine):
    model, machine.free = checkpoint("llama").architecture, 2**24
    pages = place("model", model, Options()).page_count
    assert machine.free / 4 < pages * 16 * model.cache_values_per_token * 2 < machine.free / 3
    with pytest.raises(ModelLoadError, match="1,000,000 cache tokens"):
        place("model", model, Options(cache_tokens=10**6))
    with pytest.raises(ModelLoadError, match="Choose a smaller model"):
        place("model", replace(model, layers=10**4), Options())
    with pytest.raises(InputError, match="int8"):
        place("model", model, Options(precision="int8"))


@pytest.mark.parametrize("device", ["cuda:99", "abacus", "meta"])
def test_an_unusable_device_is_one_clear_error(device):
    with pytest.raises(InputError, match=f"{device}.* cannot be used"):
        hardware.choose_device(Options(device=device))


def test_plain_torch_keeps_to_the_threads_option(checkpoint):
    before = torch.get_num_threads()
    options = Options(device="cpu", precision="float32", threads=before + 1, cache_tokens=16)
    try:
        make_backend(checkpoint("llama"), place("model", checkpoint("llama").architecture, options))
        assert torch.get_num_threads() == before + 1
    finally:
        torch.set_num_threads(before)

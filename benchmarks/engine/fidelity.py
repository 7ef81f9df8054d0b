"""How far each 8-bit path strays from transformers in float32."""

from dataclasses import replace

import numpy as np

from benchmarks.engine.bench import Bench, print_table
from benchmarks.peers.llama_cpp import LlamaCpp
from orchestra_engine.local.passes import PAGE, Segment

LENGTH, TEXTS = 512, 4


def run(bench: Bench) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(bench.model, dtype=torch.float32)
    engines = {"Orchestra": bench.engine(), **bench.slower_engines()}
    for engine in engines.values():
        engine.runner.close()
    peer = LlamaCpp(bench.model, bench.threads, flash=False)
    scores = {name: [] for name in (*engines, "llama.cpp, Q8_0")}
    screening = []
    for index in range(TEXTS):
        tokens = bench.chat.encode(bench.prose(LENGTH, index))[:LENGTH]
        with torch.inference_mode():
            exact = model(torch.tensor([tokens])).logits[0].log_softmax(1)
        segment = Segment(tokens=tokens, start=0, pages=range(LENGTH // PAGE))
        segment.reads, segment.labels = range(len(tokens)), range(exact.shape[1])
        screening.append(_screening(engines["Orchestra"], segment))
        peer.forget()
        every = [engine.backend.run([segment])[0].logits for engine in engines.values()]
        for found, logits in zip(scores.values(), [*every, peer.run({0: tokens})], strict=True):
            ours = torch.tensor(logits).log_softmax(1)
            agreement = (ours.argmax(1) == exact.argmax(1)).float().mean()
            found.append([agreement, (exact.exp() * (exact - ours)).sum(1).mean()])
    peer.close()
    means = {name: np.mean(found, axis=0) for name, found in scores.items()}
    print_table(
        f"Against float32, on {TEXTS * LENGTH:,} tokens of prose",
        ["", "top-1 agreement", "KL"],
        ([name, f"{top:.3f}", f"{kl:.4f}"] for name, (top, kl) in means.items()),
    )
    changed, raised = np.concatenate(screening, axis=1)
    print_table(
        "Screening the output matrix, against reading it whole",
        ["picks changed", "a pick's probability raised by, on average", "at most"],
        [[f"{changed.sum():.0f}", f"{raised.mean():.4f}", f"{raised.max():.4f}"]],
    )


def _screening(engine, labelled: Segment) -> list[np.ndarray]:
    whole, plain, weighed = (
        engine.backend.run([replace(labelled, labels=labels, wants_confidence=wanted)])[0]
        for labels, wanted in (([0], True), (None, False), (None, True))
    )
    return [np.not_equal(plain.tokens, whole.tokens), weighed.confidence - whole.confidence]

"""One request at a time: tokens a second after the first token, for each kind of prompt."""

import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np

from benchmarks.engine.batch import FREE_WIDTH
from benchmarks.engine.bench import (
    MAX_TOKENS,
    SUB_AGENT_KINDS,
    Bench,
    complete,
    print_table,
    written,
)
from benchmarks.peers.llama_cpp import LlamaCpp
from orchestra_engine.progress import track

OURS, SEEDS, WIDE, ONE = "Orchestra", "seeds alone", "seeds, always 15 wide", "one token a pass"
LOOKUPS = {"llama.cpp": 0, "llama.cpp, lookup of 2": 2, "llama.cpp, lookup of 6": 6}
POOLED = "**sub-agent prompts**"


def run(bench: Bench) -> None:
    work = bench.work()
    engines = {
        OURS: bench.engine(),
        SEEDS: bench.engine(denoiser="none"),
        WIDE: bench.engine(denoiser="none"),
        ONE: bench.engine(max_draft=0),
        **bench.slower_engines(),
    }
    engines[WIDE].family.costs = FREE_WIDTH
    peer = _quicker_peer(bench, bench.tokens(work["summaries"][0]))
    contenders = {name: partial(_ours, engine) for name, engine in engines.items()}
    for name, draft in LOOKUPS.items():
        contenders[name] = partial(_theirs, bench, peer, draft)
    totals = defaultdict(lambda: defaultdict(lambda: np.zeros(3)))  # tokens, passes, seconds
    prompts = [(kind, request) for kind, requests in work.items() for request in requests]
    for kind, request in track(prompts, "Decoding"):
        rounds = [[one(request) for one in contenders.values()] for _ in range(bench.rounds)]
        for name, median in zip(contenders, np.median(rounds, axis=0), strict=True):
            for group in [kind, POOLED][: 1 + (kind in SUB_AGENT_KINDS)]:
                totals[group][name] += median
    narrow = _quicker_peer(
        replace(bench, threads=max(bench.threads - 1, 1)), bench.tokens(work["summaries"][0])
    )
    rivals = {name: contenders[name] for name in (OURS, "llama.cpp")}
    for name, draft in LOOKUPS.items():
        rivals[f"{name}, a thread fewer"] = partial(_theirs, bench, narrow, draft)
    busy = _with_a_core_taken(rivals, [requests[0] for requests in work.values()][:-1])
    for engine in engines.values():
        engine.runner.close()
    peer.close()
    narrow.close()

    order = [*SUB_AGENT_KINDS, POOLED, "free chat"]
    speeds = {k: {name: total[0] / total[2] for name, total in totals[k].items()} for k in order}
    plain = _transformers(bench, {kind: requests[0] for kind, requests in work.items()})
    print_table(
        f"Decode, one request, tokens a second ({engines[OURS].backend.description})",
        ["", *contenders, "transformers", "× best llama.cpp", "× one token", "× best copying"],
        (
            [
                kind,
                *(f"{speed:.0f}" for speed in row.values()),
                f"{plain[kind]:.0f}" if kind in plain else "",
                f"{row[OURS] / max(row[name] for name in LOOKUPS):.2f}",
                f"{row[OURS] / row[ONE]:.2f}",
                f"{row[OURS] / max(row[SEEDS], row[WIDE]):.2f}",
            ]
            for kind, row in speeds.items()
        ),
    )
    drafting = [OURS, SEEDS, WIDE, *list(LOOKUPS)[1:]]
    print_table(
        "Tokens a backbone pass, after the first",
        ["", *drafting],
        ([k, *(f"{totals[k][n][0] / totals[k][n][1]:.2f}" for n in drafting)] for k in order),
    )
    ratio = busy[OURS] / max(speed for name, speed in busy.items() if name != OURS)
    print_table(
        "With one core taken by another process, tokens a second",
        [*busy, "× best llama.cpp"],
        [[*(f"{speed:.0f}" for speed in busy.values()), f"{ratio:.2f}"]],
    )
    if bench.plot:
        _plot(speeds, plain, bench)


def _with_a_core_taken(contenders: dict, requests: list) -> dict[str, float]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            runs = [[one(request) for one in contenders.values()] for request in requests]
        finally:
            spinner.kill()
    totals = np.sum(runs, axis=0)
    return dict(zip(contenders, totals[:, 0] / totals[:, 2], strict=True))


def _ours(engine, request) -> tuple[float, float, float]:
    [completion] = complete(engine, [request])
    return written(completion) - 1, completion.usage.passes - 1, completion.timings.denoise


def _theirs(bench: Bench, peer: LlamaCpp, draft: int, request) -> tuple[float, float, float]:
    limit = MAX_TOKENS - len(bench.chat.encode(request.opening))
    return peer.generate(bench.tokens(request), limit, draft)


def _quicker_peer(bench: Bench, prompt: list[int]) -> LlamaCpp:
    """With flash attention or without."""
    peers = [LlamaCpp(bench.model, bench.threads, flash=flash) for flash in (True, False)]
    peers.sort(key=lambda peer: min(peer.generate(prompt, 24)[2] for _ in range(3)))
    peers[1].close()
    return peers[0]


def _transformers(bench: Bench, requests: dict) -> dict[str, float]:
    """It is slow, so it gets one prompt of each kind."""
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(bench.threads)
    model, speeds = AutoModelForCausalLM.from_pretrained(bench.model, dtype=torch.float32), {}
    for kind, request in requests.items():
        times: list[float] = []
        clock = SimpleNamespace(put=lambda _, t=times: t.append(time.perf_counter()), end=list)
        prompt = torch.tensor([bench.tokens(request)])
        mask = torch.ones_like(prompt)
        model.generate(prompt, attention_mask=mask, max_new_tokens=24, streamer=clock)
        speeds[kind] = (len(times) - 2) / (times[-1] - times[1])  # the first event is the prompt
    return speeds


def _plot(speeds: dict, plain: dict[str, float], bench: Bench) -> None:
    from matplotlib.figure import Figure

    series = {
        "Orchestra": ("#4f46e5", [speeds[kind][OURS] for kind in plain]),
        "Orchestra, one token a pass": ("#a5b4fc", [speeds[kind][ONE] for kind in plain]),
        "llama.cpp Q8_0, best setting": (
            "#f59e0b",
            [max(speeds[kind][name] for name in LOOKUPS) for kind in plain],
        ),
        "transformers": ("#9ca3af", list(plain.values())),
    }
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    for index, (label, (colour, values)) in enumerate(series.items()):
        places = np.arange(len(plain)) + 0.2 * index - 0.3
        axes.bar_label(axes.bar(places, values, 0.19, label=label, color=colour), fmt="%.0f")
    axes.set_xticks(range(len(plain)), list(plain))
    axes.set(ylabel="tokens a second", title=f"{bench.model}, one request, {bench.threads} threads")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    bench.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(bench.plot, dpi=120)

"""Several requests at once: total throughput, and what drafting still buys as the batch fills."""

from functools import partial
from itertools import chain

from benchmarks.engine.bench import (
    MAX_TOKENS,
    SUB_AGENT_KINDS,
    Bench,
    best_of,
    complete,
    print_table,
    seconds,
    written,
)
from benchmarks.peers.llama_cpp import LlamaCpp
from orchestra_engine.progress import track

SIZES = (2, 4, 8, 16)


def run(bench: Bench) -> None:
    work = bench.work(max(SIZES))
    mixed = list(chain(*zip(*(work[kind] for kind in SUB_AGENT_KINDS), strict=False)))
    kinds = {"sub-agent": mixed, "free chat": work["free chat"]}
    ours, one = bench.engine(), bench.engine(max_draft=0)
    rows = []
    for kind, size in track([(kind, size) for kind in kinds for size in SIZES], "Batches"):
        requests = kinds[kind][:size]
        complete(one, requests)  # so that both find the prompts in their cache
        done = complete(ours, requests)
        rates = bench.medians(
            {n: partial(_rate, e, requests) for n, e in (("ours", ours), ("one", one))}
        )
        per_pass = sum(written(c) - 1 for c in done) / sum(c.usage.passes - 1 for c in done)
        figures = [
            f"{rates['ours']:.0f}",
            f"{rates['one']:.0f}",
            f"{rates['ours'] / rates['one']:.2f}",
        ]
        rows.append([f"{kind}, {size} at once", f"{per_pass:.2f}", *figures])
    header = ["", "tokens a pass, each", "Orchestra", "one token a pass", "ratio"]
    print_table("Total tokens a second by batch size, prompts cached", header, rows)
    one.runner.close()

    peers = [LlamaCpp(bench.model, bench.threads, flash=f, sequences=8) for f in (True, False)]
    rows = []
    for kind, cold in track([(kind, cold) for kind in kinds for cold in (True, False)], "Eight"):
        requests = kinds[kind][:8]
        prompts = [bench.tokens(request) for request in requests]
        rival = best_of([partial(_peer_rate, peer, prompts, cold) for peer in peers], max)
        contenders = {"ours": partial(_rate, ours, requests, cold), "theirs": rival}
        mine, theirs = bench.medians(contenders).values()
        label = f"{kind}, prompts {'read from cold' if cold else 'cached'}"
        rows.append([label, f"{mine:.0f}", f"{theirs:.0f}", f"{mine / theirs:.2f}"])
    header = ["", "Orchestra", "llama.cpp", "ratio"]
    print_table("Eight requests at once, output tokens a second", header, rows)
    ours.runner.close()
    for peer in peers:
        peer.close()


def _rate(engine, requests, cold: bool = False) -> float:
    if cold:
        engine.runner.scheduler.pool.forget()
    done = []
    elapsed = seconds(lambda: done.extend(complete(engine, requests)))
    return sum(map(written, done)) / elapsed


def _peer_rate(peer: LlamaCpp, prompts: list[list[int]], cold: bool) -> float:
    if cold:
        peer.forget()
    tokens = []
    elapsed = seconds(lambda: tokens.append(peer.generate_together(prompts, MAX_TOKENS)))
    return tokens[0] / elapsed

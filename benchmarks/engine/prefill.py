"""Reading a prompt, from cold and with its start in the prefix cache."""

from functools import partial

from benchmarks.engine.bench import Bench, best_of, complete, print_table, seconds
from benchmarks.peers.llama_cpp import LlamaCpp
from orchestra_engine.progress import track
from orchestra_engine.request import Request


def run(bench: Bench) -> None:
    engine = bench.engine()
    peers = [LlamaCpp(bench.model, bench.threads, flash=flash) for flash in (True, False)]

    def ours(text: str, seen: str | None = None) -> float:
        engine.runner.scheduler.pool.forget()
        if seen:
            complete(engine, [Request(prompt=seen, max_tokens=1)])
        return seconds(lambda: complete(engine, [Request(prompt=text, max_tokens=1)]))

    def theirs(peer: LlamaCpp, text: str) -> float:
        peer.forget()
        return seconds(lambda: peer.prefill(bench.chat.encode(text)))

    rows = []
    for length in track((512, 4096), "Prefill"):
        text = bench.prose(length)
        rival = best_of([partial(theirs, peer, text) for peer in peers], min)
        mine, best = bench.medians({"ours": partial(ours, text), "theirs": rival}).values()
        rows.append(
            [
                f"{length:,} tokens",
                f"{length / mine:.0f}",
                f"{length / best:.0f}",
                f"{best / mine:.2f}",
            ]
        )
    print_table("Prefill, tokens a second", ["", "Orchestra", "llama.cpp", "ratio"], rows)

    start = bench.prose(1000)
    text, seen = (f"{start}\n{bench.prose(24, index)}" for index in (1, 2))
    times = bench.medians({"cold": partial(ours, text), "warm": partial(ours, text, seen)})
    print_table(
        "First token of a prompt of 1,025 tokens",
        ["cold", "its first 1,000 seen before", "ratio"],
        [
            [
                *(f"{1000 * time:.0f} ms" for time in times.values()),
                f"{times['cold'] / times['warm']:.1f}",
            ]
        ],
    )
    engine.runner.close()
    for peer in peers:
        peer.close()

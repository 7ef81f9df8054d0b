"""Reading a prompt, from cold and with its start in the prefix cache."""

from dataclasses import replace
from functools import partial

from benchmarks.engine.bench import Bench, complete, print_table, seconds
from benchmarks.peers.llama_cpp import LlamaCpp
from orchestra_engine.local.engine import Engine
from orchestra_engine.progress import track
from orchestra_engine.request import Request

LENGTHS = (512, 4096, 16_000)


def run(bench: Bench) -> None:
    engine = bench.engine()
    peers = [
        LlamaCpp(bench.model, bench.threads, flash=flash, window=LENGTHS[-1] + 256)
        for flash in (True, False)
    ]

    def ours(text: str, seen: str | None = None, engine: Engine = engine) -> float:
        engine.runner.scheduler.pool.forget()
        if seen:
            complete(engine, [Request(prompt=seen, max_tokens=1)])
        return seconds(lambda: complete(engine, [Request(prompt=text, max_tokens=1)]))

    def theirs(peer: LlamaCpp, text: str) -> float:
        peer.forget()
        return seconds(lambda: peer.prefill(bench.chat.encode(text)))

    rows, slower, settings = [], bench.slower_engines(), list(peers)
    for length in track(LENGTHS, "Prefill"):
        text, longest = bench.prose(length), length == LENGTHS[-1]
        if not longest:  # which takes minutes, so it runs once, at the last winner's setting
            settings.sort(key=partial(theirs, text=text))
        contenders = {"ours": partial(ours, text), "theirs": partial(theirs, settings[0], text)}
        contenders |= {n: partial(ours, text, None, e) for n, e in slower.items() if not longest}
        times = (replace(bench, rounds=1) if longest else bench).medians(contenders)
        speeds = [
            f"{length / times[n]:.0f}" if n in times else "" for n in ("ours", "theirs", *slower)
        ]
        rows.append([f"{length:,} tokens", *speeds, f"{times['theirs'] / times['ours']:.2f}"])
    header = ["", "Orchestra", "llama.cpp", *slower, "× llama.cpp"]
    print_table("Prefill, tokens a second", header, rows)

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
    for each in (engine, *slower.values()):
        each.runner.close()
    for peer in peers:
        peer.close()

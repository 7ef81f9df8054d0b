"""Compaction with notes, beside summarizing the whole transcript in chunks on llama.cpp.

    python -m benchmarks.compaction.latency

Both have the same model, loaded beforehand, and the same threads. llama.cpp summarizes batches of
chunks, with no pass to merge the summaries. It runs `--batches` of them, spread over the
transcript, and its time is scaled to all; 0 runs all.
"""

from __future__ import annotations

import argparse
import math
import time
from contextlib import closing

import anyio

from benchmarks.compaction.corpus import FOLDER, read
from benchmarks.peers.llama_cpp import LlamaCpp
from orchestra import LocalModel, Orchestra, Request
from orchestra.compaction import CompactionInput, Compactor
from orchestra.testing import FunctionModel
from orchestra_agents.compactor.hindsight import visible_text
from orchestra_engine.hub import DEFAULT_MODEL
from orchestra_engine.local.chat import Chat
from orchestra_engine.local.structure.tool_calls import encode_conversation
from orchestra_engine.protocols import Capabilities

FILE = FOLDER / "anthropic-messages" / "ARMmbed__mbed-tools-91.json"
BUDGET = 8000
CHUNK_TOKENS, SUMMARY_TOKENS, BATCH = 1000, 100, 4


async def compact_on(model: LocalModel | FunctionModel) -> float:
    async with Orchestra(model, encoders=False) as orchestra:
        await orchestra.load()
        task = CompactionInput(messages=FILE.read_text("utf-8"), budget=BUDGET)
        result = await orchestra.run(Compactor(), task)
    await model.aclose()
    assert result.output.rung == "fast", result.output.warnings
    return result.steps.duration


def prompt_of(chat: Chat, request: Request) -> list[int]:
    return encode_conversation(chat, request) + chat.encode(request.opening)


def summarize_whole(chat: Chat, threads: int, batches: int) -> tuple[int, float]:
    tokens, prompts = chat.encode(visible_text(read(FILE).steps)), []
    for start in range(0, len(tokens), CHUNK_TOKENS):
        chunk = chat.tokenizer.decode(tokens[start : start + CHUNK_TOKENS])
        content = f"{chunk}\n\nSummarize this part of a coding agent's work."
        prompts.append(prompt_of(chat, Request(messages=[{"role": "user", "content": content}])))
    count = math.ceil(len(prompts) / BATCH)
    chosen = [prompts[first::count] for first in range(count)][: batches or None]
    with closing(LlamaCpp(DEFAULT_MODEL, threads, flash=False, sequences=BATCH)) as peer:
        began = time.perf_counter()
        for batch in chosen:
            peer.generate_together(batch, SUMMARY_TOKENS)
        seconds = time.perf_counter() - began
    total = sum(map(len, prompts))
    return total, seconds * total / sum(len(prompt) for batch in chosen for prompt in batch)


def write_notes(chat: Chat, threads: int, requests: list[Request]) -> tuple[int, float]:
    """One after another, so that llama.cpp reads the requests' shared opening once."""
    prompts = [prompt_of(chat, request) for request in requests]
    with closing(LlamaCpp(DEFAULT_MODEL, threads, flash=False)) as peer:
        began = time.perf_counter()
        for prompt, request in zip(prompts, requests, strict=True):
            peer.generate(prompt, request.max_tokens)
        return sum(map(len, prompts)), time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batches", type=int, default=1)
    args, chat = parser.parse_args(), Chat(DEFAULT_MODEL)

    ours = anyio.run(compact_on, LocalModel(threads=args.threads))
    recorder = FunctionModel(
        lambda _: "ran it.", capabilities=Capabilities(context_window=8192, opening=True)
    )
    selecting = anyio.run(compact_on, recorder)
    digest_tokens, writing = write_notes(chat, args.threads, recorder.requests)
    whole_tokens, whole = summarize_whole(chat, args.threads, args.batches)
    digests = selecting + writing

    print("| Method | Prompt tokens | Seconds | Less latency |\n|---|--:|--:|--:|")
    scaled = f", scaled from {args.batches * BATCH} chunks" if args.batches else ""
    print(f"| Every chunk summarized on llama.cpp{scaled} | {whole_tokens:,} | {whole:.0f} | |")
    for label, seconds in (("its notes on llama.cpp", digests), ("on its own engine", ours)):
        cells = f"{digest_tokens:,} | {seconds:.1f} | {1 - seconds / whole:.1%}"
        print(f"| Orchestra's compactor, {label} | {cells} |")
    print(
        f"\nReading less makes it {whole / digests:.0f} times as fast, and the engine "
        f"{digests / ours:.1f} times as fast again."
    )


if __name__ == "__main__":
    main()

"""What every part of the engine's benchmark shares: the work, and our engine under a clock."""

import json
import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from unittest import mock

from benchmarks.engine.batch import run_together
from orchestra_agents.summarizer.prompts import summary_request
from orchestra_engine.completion import Completion
from orchestra_engine.local.chat import Chat
from orchestra_engine.local.conventions import PLAIN_SCHEMA, PLAIN_TOOLS, encode_conversation
from orchestra_engine.local.engine import Engine
from orchestra_engine.local.loading import load_engine
from orchestra_engine.local.native.kernels import instruction_sets
from orchestra_engine.local.options import Options
from orchestra_engine.request import Request

SUB_AGENT_KINDS = ("summaries", "tool arguments", "extraction", "log summaries")
MAX_TOKENS = 64


@dataclass
class Bench:
    model: str
    data: Path
    threads: int
    rounds: int
    prompts: int
    parity: int
    """1 takes the odd rows, which are reported; 0 the even ones, for tuning."""
    plot: Path | None

    @cached_property
    def chat(self) -> Chat:
        return Chat(self.model)

    def engine(self, instruction_set: str = "", **options: object) -> Engine:
        forced = {"ORCHESTRA_INSTRUCTION_SET": instruction_set} if instruction_set else {}
        with mock.patch.dict(os.environ, forced):
            return load_engine(self.model, Options(device="cpu", threads=self.threads, **options))

    def slower_engines(self) -> dict[str, Engine]:
        """One for each instruction set that this CPU has, besides its best."""
        return {f"Orchestra, {name}": self.engine(name) for name in instruction_sets()[1:]}

    def rows(self, name: str, count: int | None = None) -> list[dict]:
        lines = (self.data / name).read_text("utf-8").split("\n")
        return self._spread([json.loads(line) for line in lines if line][self.parity :: 2], count)

    def work(self, count: int | None = None) -> dict[str, list[Request]]:
        """Greedy, and with no grammar, so that every engine does the same thing."""
        count = count or self.prompts
        abstracts = self.rows("summarizer/scitldr.jsonl", count)
        excerpts = self.rows("summarizer/qmsum-excerpts.jsonl", count // 2)
        summaries = [summary_request(row["document"], max_words=25) for row in abstracts]
        summaries[1::2] = [
            summary_request(_words(row["document"], 250), kind="dialogue", query=row["query"])
            for row in excerpts
        ]
        work = {
            "summaries": summaries,
            "tool arguments": [
                _call(row) for row in self.rows("tool-lookup/bfcl-simple.jsonl", count)
            ],
            "extraction": [_record(row) for row in self.rows("chores/extraction.jsonl", count)],
            "log summaries": [
                summary_request(row["log"][-700:], kind="log", max_words=40)
                for row in self.rows("chores/logs.jsonl", count)
            ],
            "free chat": [
                Request(messages=[{"role": "user", "content": row["query"]}])
                for row in self.rows("tool-lookup/metatool-queries.jsonl", count)
            ],
        }
        return {
            kind: [replace(request, max_tokens=MAX_TOKENS) for request in requests]
            for kind, requests in work.items()
        }

    def tokens(self, request: Request) -> list[int]:
        """The same prompt, for a peer."""
        if request.prompt is not None:
            return self.chat.encode_prompt(request.prompt)
        return encode_conversation(self.chat, request, 8192) + self.chat.encode(request.opening)

    def prose(self, length: int, index: int = 0) -> str:
        """Text of about `length` tokens. Each index starts differently."""
        abstracts = [row["document"] for row in self.rows("summarizer/scitldr.jsonl", 1000)]
        tokens = self.chat.encode("\n".join(abstracts[5 * index :] + abstracts[: 5 * index]))
        return self.chat.tokenizer.decode(tokens[:length])

    def medians(self, contenders: dict[str, Callable[[], float]]) -> dict[str, float]:
        """Interleaved, so that a slow minute hits all alike."""
        rounds = [[run() for run in contenders.values()] for _ in range(self.rounds)]
        return dict(zip(contenders, map(statistics.median, zip(*rounds, strict=True)), strict=True))

    def _spread(self, items: list, count: int | None) -> list:
        count = self.prompts if count is None else count
        return items[:: max(len(items) // max(count, 1), 1)][:count]


def complete(engine: Engine, requests: Sequence[Request]) -> list[Completion]:
    return [completion for _, completion in run_together(engine, requests)]


def written(completion: Completion) -> int:
    return completion.usage.output_tokens - completion.usage.pinned_tokens


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def best_of(settings: Sequence[Callable[[], float]], best: Callable) -> Callable[[], float]:
    """A peer at its better setting. The first round tries them all, and later ones the winner."""
    left = list(settings)

    def run() -> float:
        figures = [setting() for setting in left]
        left[:] = [left[figures.index(best(figures))]]
        return best(figures)

    return run


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    print(f"\n{title}\n")
    print("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)


def _words(text: str, count: int) -> str:
    return " ".join(text.split(" ")[:count])


def _call(row: dict) -> Request:
    function = row["tools"][0]["function"]
    system = {"role": "system", "content": PLAIN_TOOLS.format(text=json.dumps(function))}
    return Request(
        messages=[system, {"role": "user", "content": row["query"]}],
        opening=f'{{"name": "{function["name"]}", "arguments":',
    )


def _record(row: dict) -> Request:
    system = {"role": "system", "content": PLAIN_SCHEMA.format(text=json.dumps(row["schema"]))}
    text = {"role": "user", "content": row["text"][:700]}
    return Request(messages=[system, text], opening='{"')

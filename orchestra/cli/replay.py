"""`orchestra replay`: what compaction would have kept and saved on your own logs."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from orchestra.cli.common import new_app, printable, read_bytes
from orchestra.cli.compact import TokenizerOption, UserTurnsOption
from orchestra_agents.compactor.compaction import transcript_tokens
from orchestra_agents.compactor.hindsight import LOOKAHEAD_STEPS
from orchestra_agents.compactor.replay import (
    METHODS,
    MIN_STEPS,
    MIN_TOKENS,
    Prices,
    Recall,
    Traffic,
    replay_recall,
    replay_traffic,
)
from orchestra_agents.compactor.targets import check_limits
from orchestra_agents.compactor.tokens import TokenCounter
from orchestra_agents.transcripts import Transcript, load_transcript
from orchestra_agents.transcripts.decoding import NoConversationError
from orchestra_agents.transcripts.text_mode import UserTurns
from orchestra_engine.errors import InputError
from orchestra_engine.hub import BUDGET_TOKENIZER
from orchestra_engine.progress import track

SUFFIXES = (".json", ".jsonl", ".jsonl.zst", ".traj")

app = new_app()


@dataclass
class _Replay:
    log: str
    steps: int
    tokens: int
    plain: Traffic
    compacted: Traffic
    recalls: dict[str, Recall]


def _price(words: str) -> Any:
    return typer.Option(min=0, help=f"The price of a million {words}.")


@app.command()
def replay(
    logs: Annotated[list[str], typer.Argument(help="Logs, request bodies, or folders of them.")],
    trigger: Annotated[int, typer.Option(help="Compact a request that is over this.")] = 50_000,
    target: Annotated[
        int | None, typer.Option(help="Compact it to this.  [default: 30% of the trigger]")
    ] = None,
    share: Annotated[float, typer.Option(help="The share kept where recall is measured.")] = 0.2,
    input_price: Annotated[float, _price("input tokens")] = 3.0,
    cache_read_price: Annotated[
        float | None, _price("read from the prompt cache; by default 0.1 of the input price")
    ] = None,
    cache_write_price: Annotated[
        float | None, _price("new to the prompt cache; by default 1.25 of the input price")
    ] = None,
    output_price: Annotated[float, _price("output tokens")] = 15.0,
    newest: Annotated[int, typer.Option(min=1, help="How many logs to take from a folder.")] = 30,
    tokenizer: TokenizerOption = BUDGET_TOKENIZER,
    user_turns: UserTurnsOption = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not tables.")] = False,
) -> int:
    """Replay logs with and without compaction: tokens, recall and cost. It needs no model."""
    limits = trigger, trigger * 3 // 10 if target is None else target
    check_limits(*limits)
    if not 0 < share < 1:
        raise InputError(f"The share is {share}. Give a number between 0 and 1, such as 0.2.")
    prices = Prices(
        0.1 * input_price if cache_read_price is None else cache_read_price,
        1.25 * input_price if cache_write_price is None else cache_write_price,
        output_price,
    )
    if not all(map(math.isfinite, asdict(prices).values())):
        raise InputError("A price is not a finite number. Give one, such as 3.")
    replays, faults = [], list[str]()
    for file, transcript in _transcripts(logs, newest, user_turns, faults):
        counter = TokenCounter(tokenizer)
        try:
            tokens = transcript_tokens(transcript, counter)
            plain, compacted = (replay_traffic(transcript, counter, on) for on in (None, limits))
            recalls = replay_recall(transcript, counter, share)
            replays.append(_Replay(file, len(transcript.steps), tokens, plain, compacted, recalls))
        except InputError as error:
            faults.append(f"{file}: {error}")
    if not replays:
        raise InputError(faults[0])
    report = _report(replays, prices)
    if as_json:
        print(json.dumps(report, indent=1))
    else:
        _print_tables(report, limits, prices, share)
    for fault in faults:
        print(f"Skipped: {printable(' '.join(fault.split()))}", file=sys.stderr)
    return 1 if faults else 0


def _transcripts(
    logs: Sequence[str], newest: int, user_turns: UserTurns, faults: list[str]
) -> Iterator[tuple[str, Transcript]]:
    files = [
        file for log in logs for file in (_newest(log, newest) if Path(log).is_dir() else [log])
    ]
    for file in track(files, "Replaying"):
        try:
            yield file, load_transcript(read_bytes(file), user_turns=user_turns)
        except InputError as error:
            faults.append(str(error) if file in str(error) else f"{file}: {error}")


def _newest(folder: str, count: int) -> list[str]:
    """Clients keep indexes, settings and tool results among their logs, under the same suffixes."""
    found = [
        p for p in sorted(Path(folder).rglob("*")) if p.name.endswith(SUFFIXES) and p.is_file()
    ]
    found.sort(key=lambda path: path.stat().st_mtime)
    logs, others = list[str](), list[str]()
    while found and len(logs) < count:
        file = str(found.pop())
        (logs if _is_log(file) else others).append(file)
    if not logs:
        raise InputError(f"{folder} holds no log ({', '.join(SUFFIXES)}). Name another folder.")
    if found:
        print(f"Taking the newest {count} logs (--newest).", file=sys.stderr)
    if others:
        note = f"Files with no step of an agent, left out: {len(others)}, such as {others[0]}"
        print(printable(note), file=sys.stderr)
    return sorted(logs)


def _is_log(file: str) -> bool:
    try:
        return bool(load_transcript(read_bytes(file)).steps)
    except InputError as error:  # a damaged log is still one, and will be reported
        return not isinstance(error, NoConversationError)


def _report(replays: Sequence[_Replay], prices: Prices) -> dict[str, Any]:
    def figures(some: Sequence[_Replay]) -> dict[str, Any]:
        return {
            "steps": sum(replay.steps for replay in some),
            "tokens": sum(replay.tokens for replay in some),
            "without": traffic([replay.plain for replay in some]),
            "with": traffic([replay.compacted for replay in some]),
            "recall": {name: recall([r.recalls[name] for r in some]) for name in METHODS},
        }

    def traffic(some: Sequence[Traffic]) -> dict[str, float]:
        return {
            "compactions": sum(each.compactions for each in some),
            "peak": max(each.peak for each in some),
            "sent": sum(each.sent for each in some),
            "cache_read": sum(each.cache_read for each in some),
            "cost": round(sum(each.cost(prices) for each in some), 6),
        }

    def recall(some: Sequence[Recall]) -> dict[str, float | None]:
        names = [score for each in some for score in each.names]
        lines = [score for each in some for score in each.lines]
        scores = {"names": names, "lines": lines}
        return {kind: round(mean(found), 3) if found else None for kind, found in scores.items()}

    logs = [{"log": replay.log} | figures([replay]) for replay in replays]
    return {"logs": logs, "total": figures(replays)}


def _print_tables(
    report: dict[str, Any], limits: tuple[int, int], prices: Prices, share: float
) -> None:
    console, total = Console(highlight=False, markup=False), report["total"]
    plain, compacted = total["without"], total["with"]

    logs = _table("Log", "Steps", "Tokens", "Compactions", "Cost", "Compacted")
    for row in report["logs"]:
        name = Text(printable(Path(row["log"]).name), no_wrap=True, overflow="ellipsis")
        counts = (row["steps"], row["tokens"], row["with"]["compactions"])
        costs = (row["without"]["cost"], row["with"]["cost"])
        logs.add_row(name, *(f"{n:,}" for n in counts), *(f"{cost:,.2f}" for cost in costs))
    console.print(logs)

    console.print(f"\nCompacting from {limits[0]:,} tokens to {limits[1]:,}", style="bold")
    sums = _table("", "Without", "With", "Change")
    for label, key, digits in (
        ("Largest request", "peak", 0),
        ("Input tokens sent", "sent", 0),
        ("  read from the prompt cache", "cache_read", 0),
        ("Cost", "cost", 2),
    ):
        change = f"{compacted[key] / plain[key] - 1:+.0%}" if plain[key] else ""
        sums.add_row(label, f"{plain[key]:,.{digits}f}", f"{compacted[key]:,.{digits}f}", change)
    console.print(sums)
    if not compacted["compactions"]:
        console.print("No request was over the trigger. Try a lower --trigger.")
    console.print(
        f"Prices for a million tokens: {prices.cache_read:g} read from the cache, "
        f"{prices.cache_write:g} new to it, {prices.output:g} of output. It assumes that the agent "
        "takes the same steps, and that the cache never expires.",
        style="dim",
    )

    console.print(f"\nRecall, keeping {share:.0%} of the history", style="bold")
    recalls = _table("", "Names", "Lines")
    for method, scores in total["recall"].items():
        recalls.add_row(method, *("-" if s is None else f"{s:.2f}" for s in scores.values()))
    console.print(recalls)
    console.print(
        f"Of what the agent's next {LOOKAHEAD_STEPS} steps took from its history, the share that "
        f"is still there. A log needs {MIN_STEPS} steps and {MIN_TOKENS:,} tokens to count.",
        style="dim",
    )


def _table(label: str, *figures: str) -> Table:
    columns = (Column(figure, justify="right", no_wrap=True) for figure in figures)
    return Table(label, *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)

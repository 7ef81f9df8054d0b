"""`orchestra replay`: what compaction would have kept and saved on your own logs."""

from __future__ import annotations

import json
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
from orchestra.cli.session_options import (
    CacheReadPriceOption,
    CacheWritePriceOption,
    InputPriceOption,
    OutputPriceOption,
    TargetOption,
    TriggerOption,
)
from orchestra.proxy.serving import default_folder
from orchestra_agents.coding.compaction.pipeline import transcript_tokens
from orchestra_agents.coding.session import MemoryStore, Policy, PriceList, Session
from orchestra_agents.coding.session.folder_store import recall_hint
from orchestra_agents.coding.session.hindsight import (
    CUTS,
    LOOKAHEAD_STEPS,
    METHODS,
    MIN_STEPS,
    MIN_TOKENS,
    Recall,
    replay_recall,
)
from orchestra_agents.coding.session.prices import DEFAULT_MODEL
from orchestra_agents.coding.session.replay import Traffic, replay_traffic
from orchestra_agents.coding.transcripts import Transcript, load_transcript
from orchestra_agents.coding.transcripts.decoding import NoConversationError
from orchestra_agents.coding.transcripts.text_mode import UserTurns
from orchestra_engine.errors import InputError
from orchestra_engine.hub import BUDGET_TOKENIZER
from orchestra_engine.progress import track

SUFFIXES = (".json", ".jsonl", ".jsonl.zst", ".traj")

app = new_app()


@dataclass
class _Replay:
    log: str
    model: str
    steps: int
    tokens: int
    plain: Traffic
    compacted: Traffic
    recalls: dict[str, Recall]


@app.command()
def replay(
    logs: Annotated[list[str], typer.Argument(help="Logs, request bodies, or folders of them.")],
    trigger: TriggerOption = None,
    target: TargetOption = None,
    share: Annotated[float, typer.Option(help="The share kept where recall is measured.")] = 0.2,
    input_price: InputPriceOption = None,
    cache_read_price: CacheReadPriceOption = None,
    cache_write_price: CacheWritePriceOption = None,
    output_price: OutputPriceOption = None,
    newest: Annotated[int, typer.Option(min=1, help="How many logs to take from a folder.")] = 30,
    tokenizer: TokenizerOption = BUDGET_TOKENIZER,
    user_turns: UserTurnsOption = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not tables.")] = False,
) -> int:
    """Show what `wrap` would have done on your logs: tokens, cost and recall. It needs no model."""
    policy = Policy.of(trigger, target)
    if not 0 < share < 1:
        raise InputError(f"The share is {share}. Give a number between 0 and 1, such as 0.2.")
    prices = PriceList(input_price, cache_read_price, cache_write_price, output_price)
    replays, faults = [], list[str]()
    for file, transcript in _transcripts(logs, newest, user_turns, faults):
        store = MemoryStore(recall_hint(default_folder()))
        session = Session(
            store, policy, prices, tokenizer=tokenizer, user_turns=user_turns, is_eager=False
        )
        model = transcript.model or "an unnamed model"
        try:
            tokens = transcript_tokens(transcript, session.counter)
            traffic = replay_traffic(transcript, session, model)
            recalls = replay_recall(transcript, session.counter, share)
            replays.append(_Replay(file, model, len(transcript.steps), tokens, *traffic, recalls))
        except InputError as error:
            faults.append(f"{file}: {error}")
    if not replays:
        raise InputError(faults[0])
    report = _report(replays, prices)
    if as_json:
        print(json.dumps(report, indent=1))
    else:
        _print_tables(report, policy, share)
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
            data = read_bytes(file)
        except InputError as error:  # its message names the file
            faults.append(str(error))
            continue
        try:
            yield file, load_transcript(data, user_turns=user_turns)
        except InputError as error:
            faults.append(f"{file}: {error}")


def _newest(folder: str, count: int) -> list[str]:
    """Returns the newest `count` logs under a folder.

    Each file is parsed to tell whether it is a log, because clients keep indexes, settings and tool
    results among their logs, under the same suffixes.
    """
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


def _report(replays: Sequence[_Replay], prices: PriceList) -> dict[str, Any]:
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
            "returns": sum(each.returns for each in some),
            "return_cost": round(sum(each.return_cost for each in some), 6),
            "cost": round(sum(each.cost for each in some), 6),
        }

    def recall(some: Sequence[Recall]) -> dict[str, float | None]:
        names = [score for each in some for score in each.names]
        lines = [score for each in some for score in each.lines]
        scores = {"names": names, "lines": lines}
        return {kind: round(mean(found), 3) if found else None for kind, found in scores.items()}

    logs = [{"log": each.log, "model": each.model} | figures([each]) for each in replays]
    listed = {each.model: asdict(prices.of(each.model)) for each in replays}
    return {"logs": logs, "total": figures(replays), "prices": listed}


def _print_tables(report: dict[str, Any], policy: Policy, share: float) -> None:
    console, total = Console(highlight=False, markup=False), report["total"]
    plain, compacted = total["without"], total["with"]

    logs = _table("Log", "Steps", "Tokens", "Compactions", "Cost", "Compacted")
    for row in report["logs"]:
        name = Text(printable(Path(row["log"]).name), no_wrap=True, overflow="ellipsis")
        counts = (row["steps"], row["tokens"], row["with"]["compactions"])
        costs = (row["without"]["cost"], row["with"]["cost"])
        logs.add_row(name, *(f"{n:,}" for n in counts), *(f"${cost:,.2f}" for cost in costs))
    console.print(logs)

    rule = f"to {policy.target:,}" if policy.is_ceiling else "where that pays"
    console.print(f"\nCompacting from {policy.trigger:,} tokens {rule}", style="bold")
    sums = _table("", "Without", "With", "Change")
    for label, key, digits in (
        ("Largest request", "peak", 0),
        ("Input tokens sent", "sent", 0),
        ("  read from the prompt cache", "cache_read", 0),
        ("Turns to go back for dropped text", "returns", 0),
        ("Cost in dollars", "cost", 2),
        ("  of going back", "return_cost", 2),
    ):
        change = f"{compacted[key] / plain[key] - 1:+.0%}" if plain[key] else ""
        sums.add_row(label, f"{plain[key]:,.{digits}f}", f"{compacted[key]:,.{digits}f}", change)
    console.print(sums)
    if not compacted["compactions"]:
        console.print("Nothing would have been compacted. Try a lower --trigger.")
    for model, prices in report["prices"].items():
        source = model if prices["is_known"] else f"{model}, taken from {DEFAULT_MODEL}"
        console.print(
            f"Prices of {printable(source)}, for a million tokens: ${prices['cache_read']:g} read "
            f"from the cache, ${prices['cache_write']:g} new to it, "
            f"${prices['output']:g} of output.",
            style="dim",
        )
    console.print(
        "The agent takes the same steps, and one more wherever a step uses text that was dropped. "
        "The cache never expires.",
        style="dim",
    )

    console.print(f"\nRecall, keeping {share:.0%} of the history", style="bold")
    recalls = _table("", "Names", "Lines")
    for method, scores in total["recall"].items():
        recalls.add_row(method, *("-" if s is None else f"{s:.2f}" for s in scores.values()))
    console.print(recalls)
    console.print(
        f"Of what the agent's next {LOOKAHEAD_STEPS} steps took from its history, the share that "
        "is still there.",
        style="dim",
    )
    if any(None in scores.values() for scores in total["recall"].values()):
        console.print(
            "A dash means that there was nothing to measure: those steps took no such text from "
            f"the history, or no log has {MIN_STEPS} steps with {MIN_TOKENS:,} tokens between its "
            f"opening and {CUTS[-1]:.0%} of its steps.",
            style="dim",
        )


def _table(label: str, *figures: str) -> Table:
    columns = (Column(figure, justify="right", no_wrap=True) for figure in figures)
    return Table(label, *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)

"""`orchestra trace`: list, draw and compare the runs in the local store."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestra.cli.common import new_app
from orchestra.tracing.critical_path import critical_path, split_phases
from orchestra.tracing.statistics import StepStatistics, pair_steps, step_statistics, total_usage
from orchestra.tracing.step import Status, Step
from orchestra.tracing.store import RunFilter, RunSummary, TraceStore
from orchestra.tracing.waterfall import Waterfall
from orchestra.tracing.wording import format_cost, format_seconds, format_tokens, one_line
from orchestra_engine.completion import Usage
from orchestra_engine.errors import InputError

app = new_app()

_SELECTION_HELP = (
    "Words to find in a run's id, step names or errors, and any of agent=NAME, status=STATUS, "
    "session=ID, "
    "since=WHEN, until=WHEN and store=FILE. WHEN is an age (90s, 15m, 2h, 7d) or an ISO date."
)
_AGE_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_STATUSES = get_args(Status)

Selection = Annotated[list[str] | None, typer.Argument(help=_SELECTION_HELP)]
StoreOption = Annotated[
    Path | None, typer.Option(help="The SQLite file; by default the one that the commands write.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, with times in seconds.")]


@app.callback(invoke_without_command=True)
def choose_store(context: typer.Context, store: StoreOption = None) -> None:
    """List, draw and compare traced runs. With no command, lists the latest."""
    context.obj = store
    if context.invoked_subcommand is None:
        list_runs(context)


@app.command("list")
def list_runs(
    context: typer.Context,
    selection: Selection = None,
    limit: Annotated[int, typer.Option(min=1, help="How many runs.")] = 20,
    slowest: Annotated[bool, typer.Option("--slowest", help="Order by duration.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List runs, the newest first."""
    source, where = _select(selection or [], store or context.obj)
    runs = source.runs(where, limit=limit, slowest_first=slowest)
    if as_json:
        _print_json([asdict(run) | {"cost": run.usage.total_cost} for run in runs])
    elif runs:
        headings = (
            "run",
            "started",
            "agent",
            "status",
            "time",
            "steps",
            "tokens",
            "cost",
            "mostly",
        )
        _print_table(headings, map(_run_cells, runs), num_left=4)
    else:
        typer.echo(_nothing_found(source), err=True)


@app.command()
def show(
    context: typer.Context,
    run: Annotated[str, typer.Argument(help="The start of a run's id or trace id.")] = "last",
    everything: Annotated[bool, typer.Option("--all", help="Leave out no step.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Draw one run's waterfall, with its critical path and each step's tokens and cost."""
    source = _open(store or context.obj)
    root = source.tree("" if run == "last" else run)
    if root is None:
        if not source.count():
            raise InputError(_nothing_found(source))
        raise InputError(f"No run's id begins with {run!r}. See `orchestra trace list`.")
    if as_json:
        _print_json(_step_records(root))
        return
    print(f"{_clock(root.start_ns / 1e9)}  {root.span_id}  trace {root.trace_id}", flush=True)
    Console().print(Waterfall(root, max_children=None) if everything else Waterfall(root))


@app.command()
def stats(
    context: typer.Context,
    selection: Selection = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give each step's p50 and p95, and the tokens and cost of the model calls below it."""
    source, where = _select(selection or [], store or context.obj)
    statistics = step_statistics(source, where)
    totals = total_usage(source, where)
    rows = [(entry, totals.get((entry.kind, entry.name), Usage())) for entry in statistics]
    if as_json:
        _print_json([asdict(entry) | _spending(total) for entry, total in rows])
    elif statistics:
        headings = ("step", "calls", "failed", "p50", "p95", "tokens", "tok/pass", "cost")
        _print_table(headings, (_statistics_cells(*row) for row in rows))
    else:
        typer.echo(_nothing_found(source), err=True)


@app.command()
def compare(
    context: typer.Context,
    before: Annotated[str, typer.Argument(help=f"Joined by commas: {_SELECTION_HELP}")],
    after: Annotated[str, typer.Argument(help="Likewise.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two sets of runs step by step, as in `compare until=1h since=1h`."""
    pairs = pair_steps(
        *(_selection_statistics(selection, store or context.obj) for selection in (before, after))
    )
    if as_json:
        _print_json([{"before": a and asdict(a), "after": b and asdict(b)} for a, b in pairs])
        return
    headings = ("step", "calls", "p50", "change", "p95", "change")
    _print_table(headings, (_comparison_cells(*pair) for pair in pairs))


@app.command()
def ui(
    context: typer.Context,
    host: Annotated[str, typer.Option(help="Any but loopback needs an API key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    store: StoreOption = None,
    state: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="As it was given to `proxy`, `wrap` or `takeover`."),
    ] = None,
) -> None:
    """Serve the dashboard, without loading a model."""
    from orchestra.server.launch import serve_dashboard

    store = store or context.obj
    if state and store:
        raise InputError("--state and --store both say where the traces are. Give one of them.")
    if state and not state.expanduser().is_dir():
        raise InputError(f"There is no folder {state}. Check the path.")
    serve_dashboard(state / "traces.db" if state else _open(store).path, host, port)


def _open(path: Path | None) -> TraceStore:
    store = TraceStore(path)
    if path is not None and not store.path.is_file():
        raise InputError(f"There is no trace store {path}. Check the path.")
    return store


def _select(terms: Sequence[str], path: Path | None) -> tuple[TraceStore, RunFilter]:
    fields = dict(term.split("=", 1) for term in terms if "=" in term)
    if unknown := fields.keys() - {"agent", "status", "session", "since", "until", "store"}:
        raise InputError(
            f"Runs have no field {min(unknown)!r}. "
            "Give agent, status, session, since, until or store."
        )
    if fields.get("status", "ok") not in _STATUSES:
        raise InputError(f"status is {fields['status']!r}. Give one of {', '.join(_STATUSES)}.")
    where = RunFilter(
        search=" ".join(term for term in terms if "=" not in term),
        name=fields.get("agent"),
        status=fields.get("status"),
        session=fields.get("session"),
        since=_parse_time(fields["since"]) if "since" in fields else None,
        until=_parse_time(fields["until"]) if "until" in fields else None,
    )
    return _open(Path(fields["store"]) if "store" in fields else path), where


def _parse_time(text: str) -> float:
    if age := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", text):
        return time.time() - float(age[1]) * _AGE_UNITS[age[2]]
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{text!r} is not a time. Give an age such as 15m, or a date such as 2026-12-25T10:00."
        ) from error


def _selection_statistics(selection: str, path: Path | None) -> list[StepStatistics]:
    statistics = step_statistics(*_select([term.strip() for term in selection.split(",")], path))
    if not statistics:
        raise InputError(f"No run matches {selection!r}. See `orchestra trace list`.")
    return statistics


def _nothing_found(store: TraceStore) -> str:
    if store.count():
        return "No run matches. `orchestra trace list` shows the latest."
    return (
        f"There are no runs in {one_line(str(store.path))} yet. The commands keep theirs there, "
        "as does Orchestra(store=True)."
    )


def _run_cells(run: RunSummary) -> list[str]:
    has_ended = run.status not in ("running", "interrupted")
    return [
        run.id[:8],
        _clock(run.start)[5:],
        run.name,
        run.status,
        format_seconds(run.duration, zero=""),
        f"{run.steps:,}" if has_ended else "",
        format_tokens(run.usage),
        format_cost(run.usage),
        max(run.phases, key=run.phases.__getitem__, default=""),
    ]


def _statistics_cells(entry: StepStatistics, total: Usage) -> list[str]:
    usage = entry.usage
    return [
        entry.label,
        _count(entry.count),
        _count(entry.failures),
        format_seconds(entry.p50, zero=""),
        format_seconds(entry.p95, zero=""),
        format_tokens(total),
        f"{entry.passed_tokens / usage.passes:.2f}" if usage.passes else "",
        format_cost(total),
    ]


def _comparison_cells(old: StepStatistics | None, new: StepStatistics | None) -> list[str]:
    label = next(entry.label for entry in (old, new) if entry)
    cells = [label, " -> ".join(f"{entry.count if entry else 0:,}" for entry in (old, new))]
    for percentile in ("p50", "p95"):
        before, after = (getattr(entry, percentile, 0.0) for entry in (old, new))
        cells.append(" -> ".join(format_seconds(value, zero="none") for value in (before, after)))
        cells.append(f"{after / before - 1:+.0%}" if before and after else "")
    return cells


def _step_records(root: Step) -> list[dict[str, Any]]:
    critical, phases, totals = critical_path(root), split_phases(root), root.usage_by_step()
    return [
        {
            "id": step.span_id,
            "parent_id": step.parent_id,
            "kind": step.kind,
            "name": step.name,
            "start": step.start_ns / 1e9,
            "duration": step.duration,
            "status": step.status,
            "error": step.error,
            "critical": step in critical,
            "phases": phases[step],
            "usage": step.own_usage and asdict(step.own_usage),
            **_spending(totals[step]),
            "attributes": step.attributes,
        }
        for step in root
    ]


def _spending(total: Usage) -> dict[str, Any]:
    return {"total_usage": asdict(total), "cost": total.total_cost}


def _count(number: int) -> str:
    return f"{number:,}" if number else ""


def _clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def _print_table(headings: Sequence[str], rows: Iterable[list[str]], num_left: int = 1) -> None:
    """Prints a table without its empty columns. Only names wrap, and only in a terminal."""
    columns = [
        (heading, index < num_left, cells)
        for index, (heading, *cells) in enumerate(zip(headings, *rows, strict=True))
        if any(cells)
    ]
    table = Table(box=None, pad_edge=False)
    for heading, is_left, _ in columns:
        is_name = heading in ("step", "agent")
        table.add_column(
            heading, justify="left" if is_left else "right", no_wrap=not is_name, overflow="fold"
        )
    for row in zip(*(cells for _, _, cells in columns), strict=True):
        table.add_row(*(Text(one_line(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000
    console.print(table)

"""`orchestra chores`: list and manage the chores that `orchestra takeover` has found."""

from __future__ import annotations

import json
import sqlite3
import textwrap
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer

from orchestra.cli.common import new_app, printable, report
from orchestra.takeover.listing import ChoreSummary, summarize
from orchestra.takeover.store import FILE, Chore, ChoreStore, state_folder
from orchestra.teaching.run import claim_folder
from orchestra_agents.skills.folder import read_skill, write_skill
from orchestra_engine.errors import InputError

app = new_app()


@app.command()
def chores(
    action: Annotated[
        Literal["list", "pause", "resume", "forget", "export"], typer.Argument(help="What to do.")
    ] = "list",
    id: Annotated[str | None, typer.Argument(help="A chore's id, or how it starts.")] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="As it was given to `orchestra takeover`.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For export: the skill's folder.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="List them as JSON.")] = False,
) -> None:
    """List the chores that are being taken over. Pause, resume, forget or export one."""
    folder = state_folder(state)
    if not (folder / FILE).exists():
        if action != "list" or (state and not folder.is_dir()):
            raise InputError(f"{folder} holds no chores. Give the --state of `orchestra takeover`.")
        return _list([], folder, as_json)
    try:
        with closing(ChoreStore(folder)) as store:
            if action != "list":
                return _act(store, action, _find(store, id), output)
            chosen = [_find(store, id)] if id else store.chores()
            summaries = [summarize(store, chore) for chore in chosen]
    except (sqlite3.Error, OSError) as error:
        raise InputError(
            f"Cannot use {folder / FILE} ({error}). Check the file and the disk."
        ) from error
    _list(summaries, folder, as_json)


def _find(store: ChoreStore, id: str | None) -> Chore:
    found = [chore for chore in store.chores() if id and chore.id.startswith(id)]
    if len(found) != 1:
        fact = (
            f"{len(found)} chores have an id that starts with {id!r:.40}" if id else "ID is missing"
        )
        raise InputError(f"{fact}. Give one that `orchestra chores` lists.")
    return found[0]


def _act(store: ChoreStore, action: str, chore: Chore, output: Path | None) -> None:
    if action == "forget":
        store.forget(chore.id)
        store.flush()
        report(f"Deleted the recordings and skill of {chore.id}. New calls will start it again.")
    elif action != "export":
        store.update(chore.id, is_paused=action == "pause")
        report(f"{chore.id} is {'only relayed now' if action == 'pause' else 'resumed'}.")
    elif output is None:
        raise InputError("There is nowhere to export to. Give --output DIR.")
    elif not chore.generation:
        raise InputError(
            f"The chore {chore.id} is {chore.stage}, with no skill. Wait until it is live."
        )
    else:
        claim_folder(output)
        write_skill(output, read_skill(store.skill_folder(chore.id, chore.generation)))
        report(f"Use it with: orchestra run extractor FILE --skill {output}")


def _list(summaries: list[ChoreSummary], folder: Path, as_json: bool) -> None:
    if as_json:
        print(json.dumps([summary.model_dump() for summary in summaries], indent=1))
        return
    if not summaries:
        report(
            f"There are no chores in {folder} yet. One starts when a prompt has come with several "
            "texts. If the takeover uses another folder, give its --state."
        )
    for each in summaries:
        print(printable("\n  ".join(_lines(each))), end="\n\n")


def _lines(chore: ChoreSummary) -> list[str]:
    prompt = textwrap.shorten(f"{chore.model}: {chore.instructions}".removesuffix(": "), 96)
    lines = [f"{chore.id}  {chore.stage}{', paused' * chore.paused}", prompt]
    lines.append(f"{chore.calls:,} calls, {chore.share_answered:.0%} answered here.")
    if chore.answered:
        dollars = chore.dollars_saved
        money = "an unknown amount" if dollars is None else f"${dollars:,.2f}"
        seconds = chore.seconds_saved
        time = f" and {seconds:,.0f} s" if seconds >= 0 else f", and took {-seconds:,.0f} s longer"
        lines[-1] += f" Saved {money}{time}."
    if chore.disagreement is not None:
        lines.append(f"Audits: {chore.audited:,}, of which {chore.disagreement:.1%} differed.")
    return lines + textwrap.wrap(chore.note or "", 96)

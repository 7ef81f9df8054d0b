"""Puts a selection together as messages: the header, the kept steps, and a marker for each gap."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence, Set

from orchestra_agents.coding.compaction.read.history import Gap, ParsedHistory, comparable
from orchestra_agents.coding.compaction.read.passages import GAP, excerpt
from orchestra_agents.coding.compaction.read.staleness import file_key
from orchestra_agents.coding.compaction.select.selection import Selection
from orchestra_agents.coding.transcripts import Turn, TurnText
from orchestra_agents.coding.transcripts.dialects import Dialect
from orchestra_agents.coding.transcripts.harness import HARNESS_TAG
from orchestra_engine.request import Message

_GO_ON = f"<{HARNESS_TAG}>Go on from there.</{HARNESS_TAG}>"
_UNCHANGED = re.compile(r"(?:<system-reminder>\s*)?(?:File|Wasted call\W+file) unchanged since")
"""Claude Code's answer to a second read of a file, which points to the first."""


class Assembler:
    """Writes a selection as messages. `keeps_thinking` applies only to the latest step."""

    def __init__(self, history: ParsedHistory, keeps_thinking: bool) -> None:
        self.history, self.keeps_thinking = history, keeps_thinking
        self.dialect = history.transcript.dialect
        self.first_reads = dict(_first_reads(history))
        """Maps each "file unchanged" result to the step of the earlier read, if there is one."""

    def pieces(self, selection: Selection, header: str) -> list[Message]:
        dialect, latest = self.dialect, self.history.steps[-1]
        pieces: list[Message] = []
        lead, gap = [header], None
        has_begun = lost_reasoning = False
        for entry in self.history.entries:
            is_step = isinstance(entry, Turn) and entry.role == "agent"
            has_begun |= is_step or isinstance(entry, Gap)
            kept = self._kept(entry, selection) if isinstance(entry, Turn) else []
            if isinstance(entry, Turn) and is_step:
                kept = _without_server_ids(kept) if lost_reasoning else kept
                if _has_reasoning(entry.messages):
                    lost_reasoning = not _has_reasoning(kept)
            elif isinstance(entry, Turn) and entry.role == "person":
                lost_reasoning = False
            if not kept:
                lost = entry if isinstance(entry, Gap) else Gap(entry.number, entry.number)
                gap = Gap((gap or lost).first, lost.last)
                continue
            is_system = dialect.role(kept[0]) == "system"
            is_reminder = has_begun and is_system and "role" in kept[0]
            is_reminder &= not dialect.is_unknown(kept[0])
            if is_reminder and comparable(kept) == comparable(pieces[-len(kept) :]):
                continue  # a client's recurring reminder, with nothing left between two copies
            # A system message in mid-conversation must still follow a user message or a tool's
            # result.
            if has_begun and (lead or gap) and not is_system:
                text = "\n\n".join([*lead, str(gap)] if gap else lead)
                # The latest step stays as it was, so its thinking, if kept, opens the message.
                is_free = is_step and dialect.role(kept[0]) == "assistant"
                if is_free and (
                    entry is not latest or dialect.without_signed_thinking(kept) != kept
                ):
                    kept = self._with_lead(kept, text)
                else:
                    pieces.append(self._remark(text))
                lead, gap = [], None
            pieces += kept
        if gap or lead:
            pieces.append(self._remark("\n\n".join([*lead, str(gap or "")])))
        return pieces

    def shortened(self, step: Turn, selection: Selection) -> list[Message]:
        """Returns a step's messages with only the selected content.

        If nothing is omitted, the result is `step.messages` itself, so callers can test with `is`.
        """
        dialect, parts = self.dialect, selection.parts[step]
        dropped = {call.id for part in parts if part not in selection.kept for call in part.calls}
        edits, cut = {}, []
        for part in parts:
            for passage in part.passages if part in selection.kept or part.is_aside else ():
                text = passage.text
                if part not in selection.kept and text.kind != "reasoning":
                    edits[text] = ""
                elif text in self.first_reads:
                    edits[text] = self._pointer(text, selection)
                elif (kept := excerpt(passage, selection.lines[passage])) != text.value:
                    edits[text] = kept
                    cut += [passage] if GAP.search(kept) else []
        if cut:
            named = next((passage for passage in cut if passage.text.kind == "result"), cut[0])
            edits[named.text] = excerpt(named, selection.lines[named], recall=step.number)
        pieces = step.rewritten(edits)
        if dropped or "" in edits.values():
            pieces = list(_without_calls(pieces, dropped, dialect))
        if step not in selection.attached and step.attachments:
            pieces = dialect.without_attachments(pieces)
        if pieces == step.messages:
            return step.messages
        if len(pieces) < len(step.messages) and _has_reasoning(pieces):
            pieces = _without_server_ids([p for p in pieces if not _has_reasoning([p])])
        marker = f" recall {step.number}]"
        if cut or any(marker in text.value for p in pieces for text in dialect.texts(p)):
            return pieces
        is_free = dialect.role(pieces[0]) == "assistant"
        return self._with_lead(pieces, f"[...{marker}") if is_free else pieces

    def _remark(self, text: str) -> Message:
        """Builds an assistant message that the compactor adds.

        If the transcript has phases, it is marked so that a model does not take it for a final
        answer.
        """
        phase = {"phase": "commentary"} if self.history.transcript.has_phases else {}
        return {"role": "assistant", "content": text} | phase

    def _with_lead(self, pieces: Sequence[Message], text: str) -> list[Message]:
        led = self.dialect.with_text_prepended(pieces, text)
        return [self._remark(text), *pieces] if len(led) > len(pieces) else led

    def _kept(self, turn: Turn, selection: Selection) -> list[Message]:
        dialect, is_latest = self.dialect, turn is self.history.steps[-1]
        if turn.role != "agent":
            is_bare = turn.role == "person" and turn not in selection.attached
            return dialect.without_attachments(turn.messages) if is_bare else turn.messages
        if not selection.has(turn):
            return self._description(turn) if is_latest else []
        kept = self.shortened(turn, selection)
        is_bound = self.history.transcript.binds_thinking
        return (
            dialect.without_signed_thinking(kept)
            if is_bound and not (is_latest and self.keeps_thinking)
            else kept
        )

    def _description(self, step: Turn) -> list[Message]:
        """Describes the latest call in words, for when it is too large to keep.

        The call is not shortened instead, because the model would imitate that.
        """
        events = [event for event in self.history.events if event.step == step.number]
        lines = [f"[... recall {step.number}]"]
        for event in events[-1:]:
            how = {"ok": "It succeeded", "running": "It is running"}.get(event.outcome)
            lines.append(
                f"Step {step.number} was too large to repeat: `{event.subject[:100]}`. "
                f"{how or f'Its outcome: {event.outcome}'}."
            )
        pieces = [self._remark("\n".join(lines))]
        later = self.history.entries[self.history.entries.index(step) + 1 :]
        is_answered = any(isinstance(turn, Turn) and turn.role == "person" for turn in later[:1])
        return pieces if is_answered else [*pieces, {"role": "user", "content": _GO_ON}]

    def _pointer(self, text: TurnText, selection: Selection) -> str:
        read = self.first_reads[text]
        if read is None:
            return "The file is unchanged, but its text was omitted. Recall it, or read a range."
        is_whole = read.number not in self.history.shortened and selection.has(read)
        if is_whole and self.shortened(read, selection) is read.messages:
            return text.value
        return (
            f"The file is as step {read.number} read it, but that text was omitted. "
            f"To see it, recall step {read.number}, or read a range of the file."
        )


def _first_reads(history: ParsedHistory) -> Iterator[tuple[TurnText, Turn | None]]:
    steps = {step.number: step for step in history.steps}
    reads: dict[str, Turn] = {}
    for event in history.events:
        if event.kind == "read" and event.call.results and _UNCHANGED.match(event.call.output):
            read = reads.get(file_key(event.path))
            if read is None or read.number < event.step:
                yield event.call.results[0], read
        elif event.kind == "read" and event.outcome == "ok":
            reads[file_key(event.path)] = steps[event.step]


def _without_calls(pieces: Sequence[Message], ids: Set[str], dialect: Dialect) -> Iterator[Message]:
    """Yields the pieces without the calls in `ids`, their results, and texts that became empty."""
    for piece in pieces:
        if dialect.role(piece) == "tool":
            yield from () if dialect.answered_id(piece) in ids else (piece,)
            continue
        paths = [site.path for site in dialect.calls(piece) if site.id in ids]
        if paths and len(paths[0]) == 1:  # the piece is the call
            continue
        if paths:
            key, gone = str(paths[0][0]), {path[1] for path in paths}
            piece = piece | {key: [each for at, each in enumerate(piece[key]) if at not in gone]}
        if piece.get("tool_calls") and piece.get("content") == "":
            piece = piece | {"content": None}
        yield from dialect.split(piece, [])


def _has_reasoning(pieces: Sequence[Message]) -> bool:
    return any(piece.get("type") == "reasoning" for piece in pieces)


def _without_server_ids(pieces: Sequence[Message]) -> list[Message]:
    """Removes the ids of the items that come before the first reasoning item in `pieces`.

    The Responses API refuses an item's id once the reasoning that preceded the item is gone.
    """
    own = next((i for i, piece in enumerate(pieces) if _has_reasoning([piece])), len(pieces))
    return [
        {key: value for key, value in piece.items() if key != "id"}
        if index < own and ("call_id" in piece or "role" in piece)
        else piece
        for index, piece in enumerate(pieces)
    ]

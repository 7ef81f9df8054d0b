"""Groups messages into turns, and repairs what a provider would refuse."""

from __future__ import annotations

import json
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from orchestra_agents.coding.transcripts.decoding import MAX_DEPTH, nests_deeper
from orchestra_agents.coding.transcripts.dialects.base import CallSite, Dialect, ShapeError
from orchestra_agents.coding.transcripts.dialects.responses import AGENT_MESSAGE, REPEATED_OUTPUT
from orchestra_agents.coding.transcripts.paths import Message, Path
from orchestra_agents.coding.transcripts.text_mode import (
    UserTurns,
    find_observations,
    is_harness_text,
    written_call,
)
from orchestra_agents.coding.transcripts.tools import loaded_tools
from orchestra_agents.coding.transcripts.turns import Call, Turn, TurnText
from orchestra_engine.errors import InputError

NO_RESULT = "[No result was recorded for this call.]"
NO_REQUEST = "[The conversation was recorded without its opening request.]"
_MAX_LEAVES = 12
"""An argument with more leaf values than this is kept as a single text, in JSON."""


def group_turns(
    messages: Sequence[Any], dialect: Dialect, user_turns: UserTurns, repairs: list[str]
) -> list[Turn]:
    grouper = _Grouper(dialect, repairs)
    for position, message in enumerate(messages, 1):
        try:
            if not isinstance(message, dict):
                raise InputError(f"is {repr(message)[:40]}. Give an object with a role")
            for piece in dialect.split(message, repairs):
                grouper.add(piece)
        except InputError as error:
            reason = (error if isinstance(error, ShapeError) else ShapeError("")).reason
            raise ShapeError(
                f"Message {position} {error}.", f"message {position} {reason}"
            ) from None
    turns = _attach_observations(grouper.finish(), dialect, user_turns)
    for number, step in enumerate((turn for turn in turns if turn.role == "agent"), 1):
        step.number = number
    return turns


def step_of(pieces: Sequence[Message], dialect: Dialect) -> Turn:
    """Builds a step from messages that are already known to form exactly one."""
    step = Turn("agent")
    waiting: dict[str | None, deque[Call]] = defaultdict(deque)
    for piece in pieces:
        role, known = dialect.role(piece), len(step.calls)
        if role == "tool":
            id = dialect.answered_id(piece)
            call = (
                waiting[id].popleft() if waiting[id] else [c for c in step.calls if c.id == id][-1]
            )
            _attach(step, call, piece, dialect)
        elif role == "user":
            _observe(step, piece, dialect)
        else:
            _append(step, piece, dialect)
            for call in step.calls[known:]:
                waiting[call.id].append(call)
    return step


class _Grouper:
    def __init__(self, dialect: Dialect, repairs: list[str]) -> None:
        self.dialect, self.repairs = dialect, repairs
        self.turns: list[Turn] = []
        self.waiting: dict[str, deque[tuple[Turn, Call, Message]]] = defaultdict(deque)
        self.orphan_results: dict[str | None, Message] = {}
        """Results that answered no call. A log may hold the call after its result."""
        self.early: dict[Call, Message] = {}
        self.stray_count = 0

    def add(self, piece: Message) -> None:
        role = self.dialect.role(piece)
        if role == "tool":
            self._answer(piece)
            return
        is_inside = self.dialect.is_unknown(piece) and self._is_in_step()
        if not (is_inside or (role == "assistant" and self._continues_response())):
            self._drop_lone_reasoning()
            kind = "agent" if role == "assistant" else "person" if role == "user" else "system"
            self.turns.append(Turn(kind))  # type: ignore[arg-type]
        turn = self.turns[-1]
        known = len(turn.calls)
        _append(turn, piece, self.dialect)
        for call in turn.calls[known:]:
            self.waiting[call.id].append((turn, call, piece))
            if call.id in self.orphan_results:
                self.early[call] = self.orphan_results.pop(call.id)

    def finish(self) -> list[Turn]:
        self._drop_lone_reasoning()
        for turn, call, caller in [entry for queue in self.waiting.values() for entry in queue]:
            if call in self.early:
                self.repairs.append("moved a result to follow its call")
                self.stray_count -= 1
                _attach(turn, call, self.early[call], self.dialect)
            elif turn is not self.turns[-1]:
                self.repairs.append("added a placeholder result to a call that had none")
                _attach(turn, call, self.dialect.result(call.id, NO_RESULT, caller), self.dialect)
        self.repairs += ["removed a result that answered no call"] * self.stray_count
        first = next((turn for turn in self.turns if turn.role != "system"), None)
        if first is not None and first.role == "agent":
            self.repairs.append("added a placeholder user message before the assistant's first")
            opening = Turn("person")
            _append(opening, {"role": "user", "content": NO_REQUEST}, self.dialect)
            self.turns.insert(self.turns.index(first), opening)
        return self.turns

    def _continues_response(self) -> bool:
        if not (self.dialect.response_spans_messages and self.turns):
            return False
        known = (p for p in reversed(self.turns[-1].messages) if not self.dialect.is_unknown(p))
        return any(self.dialect.role(piece) == "assistant" for piece in islice(known, 1))

    def _is_in_step(self) -> bool:
        """Whether the next item must stay in this step: after reasoning, or ahead of a result."""
        if not self.turns:
            return False
        last = self.turns[-1].messages[-1]
        is_open = last.get("type") == "reasoning" or bool(last.get("function_call"))
        return is_open or self.turns[-1].is_pending

    def _drop_lone_reasoning(self) -> None:
        while self.turns and self.turns[-1].messages[-1].get("type") == "reasoning":
            self.repairs.append("removed a reasoning item that nothing followed")
            turn = self.turns[-1]
            turn.messages.pop()
            turn.texts = [text for text in turn.texts if text.path[0] != len(turn.messages)]
            if not turn.messages:
                self.turns.pop()

    def _answer(self, piece: Message) -> None:
        queue = self.waiting.get(self.dialect.answered_id(piece) or "")
        if not queue and piece.get("type") == REPEATED_OUTPUT and self._add_to_answer(piece):
            return
        if not queue:
            self.orphan_results[self.dialect.answered_id(piece)] = piece
            self.stray_count += 1
            return
        # Some servers reuse ids from one response to the next: the newest call is the one meant.
        entry = next(entry for entry in queue if entry[0] is queue[-1][0])
        queue.remove(entry)
        turn, call, _ = entry
        if turn is not self.turns[-1]:
            self.repairs.append("moved a result to follow its call")
        else:
            self._drop_lone_reasoning()
        _attach(turn, call, piece, self.dialect)

    def _add_to_answer(self, piece: Message) -> bool:
        for turn in reversed(self.turns):
            for call in (call for call in turn.calls if call.id == piece["call_id"]):
                if turn is not self.turns[-1]:
                    self.repairs.append("moved a result to follow its call")
                _attach(turn, call, piece, self.dialect)
                return True
        return False


def _attach(turn: Turn, call: Call, piece: Message, dialect: Dialect) -> None:
    call.results += _append(turn, piece, dialect)
    call.is_answered, call.is_error = True, dialect.is_error(piece)
    call.loaded_tools = list(loaded_tools(piece))


def _observe(step: Turn, piece: Message, dialect: Dialect) -> None:
    """Adds a user message that holds output, as the result of a command in the assistant's text."""
    results = _append(step, piece, dialect)
    for text in results:
        text.kind = "result"
    is_answer = not step.calls and not all(is_harness_text(text.value) for text in results)
    if is_answer and (call := written_call(step.said)):
        call.results, call.is_answered = results, True
        step.calls.append(call)


def _append(turn: Turn, piece: Message, dialect: Dialect) -> list[TurnText]:
    index = len(turn.messages)
    turn.messages.append(piece)
    texts = list(dialect.texts(piece))
    for text in texts:
        text.path = (index, *text.path)
    turn.texts += texts
    for site in dialect.calls(piece):
        turn.calls.append(_read_call(site, (index, *site.path)))
        turn.texts += turn.calls[-1].inputs
    return texts


def _read_call(site: CallSite, path: Path) -> Call:
    arguments = site.arguments
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    if isinstance(arguments, dict) and not nests_deeper(arguments, MAX_DEPTH):
        inputs = [text for key, value in arguments.items() for text in _inputs(value, (*path, key))]
    else:
        arguments, inputs = {"input": site.source}, [TurnText("argument", site.source, path)]
    return Call(site.id, site.name, arguments, site.source or "{}", inputs)


def _inputs(value: Any, path: Path) -> list[TurnText]:
    leaves = list(_leaves(value, path))
    if len(leaves) > _MAX_LEAVES:
        return [TurnText("argument", json.dumps(value, ensure_ascii=False), path)]
    return [TurnText("argument", leaf, at) for at, leaf in leaves if isinstance(leaf, str) and leaf]


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if value and isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, (*path, key))
    else:
        yield path, value


def _attach_observations(turns: list[Turn], dialect: Dialect, user_turns: UserTurns) -> list[Turn]:
    observations = find_observations(turns, user_turns)
    grouped: list[Turn] = []
    has_begun = False
    for turn in turns:
        has_begun |= turn.role == "agent"
        is_harness = (
            has_begun
            and user_turns != "person"
            and turn.role == "person"
            and bool(turn.texts)
            and all(is_harness_text(text.value) for text in turn.texts)
        )
        is_agents = turn.messages[0].get("type") == AGENT_MESSAGE
        if is_agents or not (is_harness or turn in observations):
            grouped.append(turn)
            continue
        if grouped[-1].role != "agent":
            grouped.append(Turn("agent"))
        _observe(grouped[-1], turn.messages[0], dialect)
    return grouped

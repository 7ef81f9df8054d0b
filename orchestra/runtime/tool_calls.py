"""Makes tool calls and requests for approval, each only once however often its run is resumed."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import replace
from time import time
from typing import Any

from orchestra.runtime.approvals import (
    Approval,
    ApprovalRecord,
    as_json,
    check_arguments,
    is_same_json,
    schema_of,
)
from orchestra.runtime.failures import SavedError
from orchestra.runtime.frame import Frame
from orchestra.runtime.journal import (
    CallPath,
    JournalEntry,
    RunSuspended,
    is_suspension,
    plain_fingerprint,
)
from orchestra_agents.context import Context, DeniedError, LimitError
from orchestra_agents.tool_lookup.tool import Tool
from orchestra_engine.errors import InputError, OrchestraError


async def call(
    ctx: Context,
    parent: Frame,
    agent: str,
    tool: Tool,
    arguments: Mapping[str, Any],
    call_id: str | None,
) -> tuple[Any, dict[str, Any]]:
    """Calls a tool, or replays its earlier outcome, asking for approval first if it needs that.

    Returns the tool's result as JSON, and the arguments that a person changed.
    """
    run, journal = parent.run, parent.run.journal
    given = as_json(arguments, f"An argument of {tool.name}")
    content = sorted(given.items())
    call_path = journal.enter(parent.call_path, f"tool {tool.name}", content)
    with journal.call_in_flight():
        await run.checkpoint()
        run.meter.count_step()
        entry = JournalEntry(call_path.key, tool.name, plain_fingerprint(content))
        earlier = journal.replay(call_path)
        if earlier is not None and earlier.state != "paused":
            return _replayed(parent, earlier, entry)
        event = {"id": call_id or plain_fingerprint(call_path.key), "name": tool.name}
        if earlier is None and call_path.key not in journal.earlier_asks:
            await run.notify({"type": "tool_call", **event, "arguments": given})
        try:
            edits = await _permission(ctx, parent, call_path, tool, arguments)
            is_once = not tool.is_agent and (bool(tool.approval) or journal.is_approved)
            entry.is_once = is_once
            if moved := _moved(parent, entry):
                await journal.record(replace(moved, key=entry.key))
                return _replayed(parent, moved, entry)
            frame = parent.open_tool(tool.name, call_id, agent, call_path)
            output = await _run(ctx, frame, tool, {**arguments, **edits}, entry)
        except LimitError:
            raise
        except Exception as error:
            await journal.record(replace(entry, failure=SavedError.of(error)))
            await run.notify({"type": "tool_result", **event, "error": type(error).__name__})
            raise
        await journal.record(replace(entry, value=[output, edits]))
        await run.notify({"type": "tool_result", **event, "output": output})
        return output, edits


async def approve(parent: Frame, question: str, details: Mapping[str, Any]) -> dict[str, Any]:
    """Pauses the run until a person decides, and returns the details that the person changed."""
    if not (isinstance(question, str) and question.strip()):
        raise InputError(f"The question is {question!r:.60}. Give some text.")
    journal = parent.run.journal
    given = as_json(details, f"A detail of {question!r:.60}")
    call_path = journal.enter(parent.call_path, "approval", [question, given])
    # A question may quote the user's text, so its step is named for the agent that asks.
    edits = _ask(parent, call_path, question, given, schema_of(given), f"for {parent.step.name}")
    journal.is_approved = True
    for outer in call_path.lineage():  # the rest of a tool that asks runs at most once too
        if (entry := journal.open_tools.get(outer)) is not None:
            await journal.record(replace(entry, state="begun"))
    return edits


async def _run(
    ctx: Context, frame: Frame, tool: Tool, arguments: Mapping[str, Any], entry: JournalEntry
) -> Any:
    run, journal, call_path = frame.run, frame.run.journal, frame.call_path
    if not tool.is_agent:
        journal.open_tools[call_path] = entry
    try:
        with frame:
            if entry.is_once:
                await journal.record(replace(entry, state="begun"))
            run.recorder.capture(frame.step, input=arguments)
            output = as_json(await tool.call(arguments, ctx), f"The result of {tool.name}")
            run.recorder.capture(frame.step, output=output)
            if call_path.asks:  # it swallowed its own pause
                raise RunSuspended
            return output
    except BaseException as error:
        if is_suspension(error) and journal.fault is None:
            await journal.record(replace(entry, state="paused"))
        raise
    finally:
        journal.open_tools.pop(call_path, None)


def _replayed(
    parent: Frame, earlier: JournalEntry, entry: JournalEntry
) -> tuple[Any, dict[str, Any]]:
    journal = parent.run.journal
    journal.earlier_asks.pop(entry.key, None)
    if earlier.fingerprint != entry.fingerprint:
        journal.stop(changed(parent, f"it called {entry.name} with other arguments before"))
    for key in [key for key in journal.earlier_asks if key.startswith(f"{entry.key}/")]:
        journal.is_approved |= journal.earlier_asks.pop(key).approval.decision != "denied"
    if earlier.state == "begun":
        raise OrchestraError(
            f"{entry.name} was interrupted, and may or may not have taken effect. It runs at most "
            "once, so it was not tried again. Have a person check it."
        )
    output, edits = earlier.outcome()
    return output, edits


def _moved(parent: Frame, entry: JournalEntry) -> JournalEntry | None:
    """Removes and returns an earlier entry for the same at-most-once call under another key.

    The key differs if an earlier version of the code made the call from another place.
    """
    earlier = parent.run.journal.earlier
    for other in earlier.values() if entry.is_once else ():
        is_same = (other.name, other.fingerprint) == (entry.name, entry.fingerprint)
        if is_same and other.is_once and other.state != "paused" and other.failure is None:
            return earlier.pop(other.key)
    return None


async def _permission(
    ctx: Context, parent: Frame, call_path: CallPath, tool: Tool, arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Asks for approval if the tool needs it, and returns the arguments that a person changed.

    An approval rule sees the arguments as the tool would, converted and with their defaults.
    """
    was_asked = call_path.key in parent.run.journal.earlier_asks
    if not (tool.approval or was_asked):
        return {}
    values = dict(arguments) if tool.parse is None else tool.parse(arguments)
    shown = as_json(values, f"An argument of {tool.name}")
    if tool.parse is None:
        check_arguments(tool.name, shown, tool.parameters, only=shown)
    if not was_asked and callable(tool.approval):
        wanted = inspect.signature(tool.approval).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted.values())
        named = {name: value for name, value in values.items() if takes_all or name in wanted}
        needs = tool.approval(**({"ctx": ctx} if "ctx" in wanted else {}) | named)
        if (await needs if inspect.isawaitable(needs) else needs) is False:
            return {}
    return _ask(parent, call_path, tool.name, shown, dict(tool.parameters), tool.name)


def _ask(
    parent: Frame,
    call_path: CallPath,
    name: str,
    arguments: dict[str, Any],
    schema: dict[str, Any],
    label: str,
) -> dict[str, Any]:
    run, journal = parent.run, parent.run.journal
    if not journal.can_wait:
        raise InputError(
            f"{name!r:.60} needs an approval, and the body of `orchestra.context` cannot pause. "
            "Make it an agent, and run that."
        )
    ask = journal.earlier_asks.pop(call_path.key, None)
    # A decision holds only for what the person was shown.
    if ask is not None and is_same_json(
        [ask.approval.name, ask.approval.arguments], [name, arguments]
    ):
        journal.on_replay()
        if ask.approval.decision == "denied":
            raise DeniedError(name, ask.approval.reason)
        if ask.approval.decision is not None:
            return ask.edits
    else:
        root = run.recorder.root
        approval = Approval(
            id=f"{root.span_id}-{len(journal.asks) + 1}",
            run=root.span_id,
            agent=root.name,
            session=run.session,
            name=name,
            arguments=arguments,
            parameters=schema,
            asked=time(),
        )
        journal.asks.append(ask := ApprovalRecord(call_path.key, approval))
        frame = parent.open("approval", label, {"approval": approval.id})
        run.recorder.capture(frame.step, input=arguments)
        frame.close(RunSuspended())
    journal.asking[call_path] = ask
    call_path.count_ask(1)
    raise RunSuspended([call_path])


def changed(frame: Frame, how: str) -> OrchestraError:
    return OrchestraError(
        f"The run {frame.run.recorder.root.span_id} cannot go on, because {how}. Its code has "
        "changed, or reads something outside ctx.call. Restore the code, and recover the run."
    )

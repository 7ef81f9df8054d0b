"""The triage agent."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict, Field

from orchestra_agents.agent import Agent
from orchestra_agents.coding.activity import Failure, read_log
from orchestra_agents.coding.activity.report import CheckKind, Status
from orchestra_agents.context import Context, Rung, off_loop

MAX_LOG_CHARACTERS = 256 * 2**20


class TriageInput(BaseModel):
    """A build or test log, and what is known of the command that wrote it."""

    model_config = ConfigDict(extra="forbid")

    text: str = Field(max_length=MAX_LOG_CHARACTERS)
    command: str | None = Field(default=None, max_length=100_000)
    """The command that wrote the log. With it, an empty log can show a pass, as for `tsc`."""
    exit_code: int | None = None
    max_words: int = Field(default=60, ge=1, le=5000)
    """The limit on the summary's length."""


class TestCounts(BaseModel):
    passed: int
    failed: int
    """Includes tests that ended in an error."""


class TriageOutput(BaseModel):
    """Whether the check passed, its counts, and the place and cause of each failure."""

    status: Status
    kind: CheckKind | None = None
    tests: TestCounts | None = None
    """None where no test ran, or the log gives no counts."""
    failures: list[Failure] = []
    """Quoted from the log. Root causes come before the failures that follow from them."""
    summary: str
    rung: Rung = "exact"


class Triage(Agent[TriageInput | str, TriageOutput]):
    """Reads a build or test log with no model. The input may be the bare text."""

    name = "triage"
    description = (
        "Reduces a build or test log to its status, its counts of tests, "
        "and the place and cause of each failure."
    )

    async def run(self, ctx: Context, input: TriageInput | str, /) -> TriageOutput:
        given = self.parse(input)
        task = TriageInput(text=given) if isinstance(given, str) else given
        report = await off_loop(
            len(task.text), lambda: read_log(task.text, task.command or "", task.exit_code)
        )
        ctx.annotate(rung="exact", verdict=report.status)
        return TriageOutput.model_validate(report.as_json(task.max_words))

"""`orchestra approvals`: list what runs are waiting for, and approve or deny it."""

from __future__ import annotations

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import anyio
import httpx
import typer

from orchestra.cli.common import new_app, printable, report
from orchestra.server.jobs import ApprovalDecision, BackendJob, StateQuery
from orchestra.server.options import KEY_VARIABLE
from orchestra_engine.errors import InputError, OrchestraError
from orchestra_engine.settings import read_settings

app = new_app()

DEFAULT_SERVER = "http://127.0.0.1:8000"
_CONNECT_SECONDS = 10

ServerOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help=f"Default: {DEFAULT_SERVER}. Its key is {KEY_VARIABLE}."),
]
AppOption = Annotated[
    str | None,
    typer.Option(
        "--app", metavar="MODULE:NAME", help="A durable Orchestra, to use with no server."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
IdArgument = Annotated[str, typer.Argument(metavar="ID", help="From `orchestra approvals list`.")]


@app.command("list")
def list_approvals(
    session: Annotated[str, typer.Option(help="Only those of this session.")] = "",
    server: ServerOption = None,
    target: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """List what runs are waiting for, the oldest first."""
    job = BackendJob(name="approvals", query=StateQuery("approvals", session))
    approvals = _perform(job, server, target)["data"]
    if as_json:
        print(json.dumps(approvals, indent=2))
    elif approvals:
        print("\n".join(map(_line, approvals)))
    else:
        report("No run is waiting for an approval.")


@app.command()
def approve(
    approval: IdArgument,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Arguments to change: '{\"amount\": 20}'.")
    ] = None,
    server: ServerOption = None,
    target: AppOption = None,
    as_json: JsonOption = False,
) -> int:
    """Let a run go on, and print its output."""
    try:
        edits = None if arguments is None else json.loads(arguments)
    except (ValueError, RecursionError) as error:
        raise InputError(f"--arguments is not JSON ({error}). Give a JSON object.") from error
    return _decide(ApprovalDecision(approval, True, edits, ""), server, target, as_json)


@app.command()
def deny(
    approval: IdArgument,
    reason: Annotated[str, typer.Option(help="What the model or the pipeline is told.")] = "",
    server: ServerOption = None,
    target: AppOption = None,
    as_json: JsonOption = False,
) -> int:
    """Let a run go on without the call, and print its output."""
    return _decide(ApprovalDecision(approval, False, None, reason), server, target, as_json)


def _decide(
    decision: ApprovalDecision, server: str | None, target: str | None, as_json: bool
) -> int:
    run = _perform(BackendJob(name="approvals", decision=decision), server, target)
    verb = "Approved" if decision.approved else "Denied"
    report(f"{verb}. The status of the run {run['id']} is {run['status']}.")
    if as_json:
        print(json.dumps(run, indent=2))
    elif run["status"] == "ok":
        output = run["output"]
        print(printable(output if isinstance(output, str) else json.dumps(output)))
    elif run["approvals"]:
        print("\n".join(map(_line, run["approvals"])))
    if run["error"]:
        report(run["error"])
    return 1 if run["error"] else 0


def _line(approval: dict[str, Any]) -> str:
    """Formats an approval as one line, so that its contents cannot pass for another approval."""
    asked = datetime.fromtimestamp(approval["asked"]).strftime("%Y-%m-%d %H:%M")
    arguments = json.dumps(approval["arguments"], ensure_ascii=False)
    cells = [approval["id"], asked, approval["agent"], approval["session"] or "-", approval["name"]]
    return printable("  ".join([*(" ".join(cell.split()) for cell in cells), arguments]))


def _perform(job: BackendJob, server: str | None, target: str | None) -> Any:
    if target is None:
        return _request(job, server or DEFAULT_SERVER)
    if server is not None:
        raise InputError("--server and --app each say where the runs are. Give one of them.")
    return anyio.run(_perform_here, job, target)


def _request(job: BackendJob, server: str) -> Any:
    url = f"{server.rstrip('/').removesuffix('/v1')}/v1/approvals"
    key = read_settings().api_key
    headers = {"authorization": f"Bearer {key}"} if key else {}
    try:
        with httpx.Client(
            headers=headers, timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS)
        ) as http:
            if (decision := job.decision) is None:
                assert job.query is not None
                response = http.get(url, params={"session": job.query.id})
            else:
                body = {
                    name: getattr(decision, name) for name in ("approved", "arguments", "reason")
                }
                path = quote(decision.approval, safe="")
                response = http.post(f"{url}/{path}", content=json.dumps(body))
        reply = response.json()
        message = None if response.is_success else reply["error"]["message"]
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"No Orchestra server answered at {server} ({type(error).__name__}). "
            "Start it, name it with --server, or give --app MODULE:NAME."
        ) from error
    if message is not None:
        raise (InputError if response.is_client_error else OrchestraError)(message)
    return reply


async def _perform_here(job: BackendJob, target: str) -> Any:
    from orchestra.importing import import_target
    from orchestra.runtime import Orchestra
    from orchestra.server.launch import require_extra

    require_extra("serve")
    from orchestra.server.local import LocalBackend

    orchestra = import_target(target, Path.cwd())
    if not (isinstance(orchestra, Orchestra) and orchestra.is_durable):
        raise InputError(
            f"{target} is not a durable Orchestra, so its runs are in its own process. "
            "Give it durable=True, or ask its server with --server."
        )
    orchestra.keep_runs()  # as `orchestra serve` does, so the resumed run is traced too
    async with orchestra:
        job_result = await LocalBackend(orchestra, orchestra.agents).perform(job, None)
    return job_result.value if job.decision is None else job_result.run

"""Takes the docs' pictures of the dashboard, from real runs on a real server.

python -m scripts.screenshot_dashboard

The paid provider is scripted. It needs playwright and Chromium.
The pictures use the font Inter where it is installed.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import anyio

from benchmarks.load import warm_up
from benchmarks.load_server import Server, start_server
from benchmarks.load_work import TOOLS, request
from orchestra import Context, Summarizer, ToolLookup, agent
from orchestra.tracing.store import TraceStore
from scripts import screenshot_traffic

OFFLINE = [
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

SKILL = Path(__file__).parents[1] / "examples/skills/operations"
REQUEST = "scale tracking-worker from 4 to twelve pods in eu-west"
# The address, what shows that the page is drawn, and the picture's height.
PICTURES = {
    "runs": ("runs", "h1:text-is('inbox')", 800),
    "performance": ("performance", ".chart text", 800),
    "playground": (f"playground?text={REQUEST}", ".slot.final", 620),
    "compare": ("compare?pipeline=answer_ticket", ".steps", 800),
    "savings": ("savings", ".left-with pre", 1080),
}
TRAFFIC = {
    "compare": screenshot_traffic.two_versions,
    "savings": screenshot_traffic.proxied_conversation,
}

# Made up. The last sentence of each says what the writer wants.
TICKETS = [
    "We ordered forty desk lamps on 3 March and received thirty-two. The delivery note lists "
    "forty, and the driver left before we could count them. Your invoice charges for all forty, "
    "and our accounts team has put the payment on hold. We do not need the missing lamps any "
    "more. Please update invoice 48213.",
    "Our workshop in Leeds has moved from May to September because the speaker is ill. We "
    "reserved your large hall for two days and paid a deposit of 400 pounds. The new dates are "
    "not fixed yet, so we cannot move the reservation. Please cancel booking 77120.",
]

summarizer, tool_lookup = Summarizer(max_words=30), ToolLookup(TOOLS)


@agent
async def triage(ctx: Context, ticket: str) -> str:
    """Summarizes a ticket, and prepares the call that it asks for."""
    wish = tool_lookup.parse({"query": ticket.rpartition(". ")[2], "fill_arguments": True})
    summary, found = await ctx.gather(ctx.run(summarizer, ticket), ctx.run(tool_lookup, wish))
    return f"{summary.summary} Next: {found.tools[0].name}({found.arguments})"


@agent
async def inbox(ctx: Context, tickets: list[str]) -> list[str]:
    return await ctx.map(triage, tickets)


async def make_runs(server: Server, store: TraceStore, total: int) -> None:
    await warm_up(server.call)
    await anyio.sleep(1)  # for those runs to be written; their loads would flatten the charts
    for table in ("runs", "steps"):
        store.query(f"DELETE FROM {table}")
    numbers = iter(range(total))

    async def client() -> None:
        for number in numbers:
            await server.call(*request(number))

    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(client)
    await server.call("inbox", TICKETS)


def take_picture(url: str, folder: Path, name: str) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        place, sign, height = PICTURES[name]
        page = browser.new_page(
            viewport={"width": 1280, "height": height},
            device_scale_factor=1.5,
            color_scheme="dark" if name == "performance" else "light",
        )
        page.set_default_timeout(300_000)
        page.goto(f"{url}/#/{place}")
        if name == "playground":
            page.get_by_role("button", name="Fill").click()
        page.locator(sign).first.wait_for()
        path = folder / ("dashboard.png" if name == "runs" else f"dashboard-{name}.png")
        page.screenshot(path=path)
        print(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="default")
    parser.add_argument("--requests", type=int, default=40, help="of the load benchmark's mix")
    parser.add_argument("--to", type=Path, default=Path("docs/images"))
    parser.add_argument("--only", nargs="+", choices=[*PICTURES], default=[*PICTURES])
    options = parser.parse_args()
    arguments = (f"{__spec__.name}:inbox", "--model", options.model, "--skill", str(SKILL))
    with tempfile.TemporaryDirectory() as folder, start_server(Path(folder), *arguments) as server:
        store = TraceStore(Path(folder, "server.db"))
        if {"runs", "performance"} & {*options.only}:
            print("Making runs.", file=sys.stderr)
            anyio.run(make_runs, server, store, options.requests)
        for name in (name for name in PICTURES if name in options.only):
            if make_traffic := TRAFFIC.get(name):
                make_traffic(Path(folder))
            take_picture(server.url, options.to, name)


if __name__ == "__main__":
    main()

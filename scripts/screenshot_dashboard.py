"""Takes the docs' pictures of the dashboard, from real runs on a real server.

python -m scripts.screenshot_dashboard

It needs playwright and Chromium. The pictures use the font Inter where it is installed.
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

OFFLINE = [
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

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


def take_pictures(url: str, folder: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1280, "height": 800}, device_scale_factor=1.5)
        page.set_default_timeout(300_000)

        def save(name: str, scheme: str, place: str, sign: str) -> None:
            page.emulate_media(color_scheme=scheme)
            page.goto(f"{url}/#/{place}")
            page.locator(sign).first.wait_for()
            page.screenshot(path=folder / f"{name}.png")
            print(folder / f"{name}.png")

        save("dashboard", "light", "runs", "h1:text-is('inbox')")
        save("dashboard-performance", "dark", "performance", ".chart")

        page.goto(f"{url}/#/playground")
        page.get_by_label("Speed").select_option("Real time")
        for button in ("Generate", "Compact"):
            page.get_by_role("button", name=button).click()
            page.locator("form", has_text=button).get_by_text("Open the trace").wait_for()
        frames = page.get_by_label("Frame")
        for frame in range(int(frames.get_attribute("max") or 0) * 2 // 3, 0, -1):
            frames.fill(str(frame))
            if page.locator(".canvas .draft").count() > 1:
                break
        page.set_viewport_size({"width": 1280, "height": 1080})
        page.locator("h1").click()
        save("dashboard-playground", "light", "playground", ".sides")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="default")
    parser.add_argument("--requests", type=int, default=40, help="of the load benchmark's mix")
    parser.add_argument("--to", type=Path, default=Path("docs/images"))
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        start_server(Path(folder), f"{__spec__.name}:inbox", "--model", options.model) as server,
    ):
        print("Making runs.", file=sys.stderr)
        anyio.run(make_runs, server, TraceStore(Path(folder, "server.db")), options.requests)
        take_pictures(server.url, options.to)


if __name__ == "__main__":
    main()

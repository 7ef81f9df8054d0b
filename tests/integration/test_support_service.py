"""The complete example, through the real OpenAI client, on the small real model and encoders."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from openai import OpenAI, Stream

from orchestra.tracing.store import RunFilter, TraceStore
from tests.server.harness import command_server

EXAMPLE = Path(__file__).parents[2] / "examples/support_service.py"


def test_a_refund_waits_through_a_kill_and_is_paid_once(tmp_path, small_model):
    shutil.copy(EXAMPLE, tmp_path)
    env = {"ORCHESTRA_MODEL": small_model, "ORCHESTRA_DATA_DIR": str(tmp_path)}

    @contextmanager
    def service():
        with command_server(tmp_path, "serve", "support_service:app", env=env) as command:
            url, session = f"{command.client.url}/v1", {"x-session-id": "ada"}
            with OpenAI(base_url=url, api_key="none", default_headers=session) as client:
                yield client, command.process

    def say(client, text):
        messages = [{"role": "user", "content": text}]
        chunks = list(
            client.chat.completions.create(model="support", messages=messages, stream=True)
        )
        return [chunk.choices[0].delta.content or "" for chunk in chunks], chunks[-1].run

    with service() as (client, process):
        pieces, run = say(client, "The kettle from order 4417 is broken. I want a refund.")
        assert "".join(pieces) == (
            "I have found order 4417. \n\nThis waits for a person's approval: refund"
        )
        [approval] = run["approvals"]
        assert approval["arguments"] == {"order": 4417, "amount": 89.0}
        _, other = say(client, "Please refund order 90210 too, I want my money back.")
        process.kill()
    assert not (tmp_path / "refunds.txt").exists()

    with service() as (client, _):
        events = list(
            client.post(
                f"/approvals/{approval['id']}?stream=true",
                body={"approved": True, "arguments": {"amount": 60}},
                cast_to=object,
                stream=True,
                stream_cls=Stream[object],
            )
        )
        assert [event["type"] for event in events] == ["run", "tool_result", "text", "done"]
        assert events[2]["text"] == "We have refunded $60.00 for order 4417."
        assert events[-1]["usage"] == run["usage"]  # no model was asked again
        pieces, thanks = say(client, "Thank you")
        assert len(pieces) > 3 and thanks["status"] == "ok"
        messages = client.get("/sessions/ada", cast_to=object)["messages"]
        assert [message["content"] for message in messages[-3:]] == [
            "I have found order 4417. We have refunded $60.00 for order 4417.",
            "Thank you",
            "".join(pieces),
        ]

    command = [Path(sys.executable).with_name("orchestra"), "approvals", "deny"]
    command += [other["approvals"][0]["id"], "--app", "support_service:app"]
    denial = subprocess.run(command, cwd=tmp_path, env=os.environ | env, capture_output=True)
    assert denial.returncode == 0, denial.stderr
    assert (tmp_path / "refunds.txt").read_text() == "4417 60.0\n"
    traces = TraceStore(tmp_path / "traces.db")
    assert [each.status for each in traces.runs(RunFilter(session="ada"))] == ["ok"] * 3
    steps = [step.label for step in traces.tree(run["id"]).children]
    assert steps == ["router", "extractor", "tool order_total", "approval refund", "tool refund"]

import json
import os
from pathlib import Path

import pytest

from orchestra.cli import dispatch
from orchestra.compaction import count_tokens
from tests.compactor.conversations import Call, Step, Work
from tests.transcripts.test_logs import LOGS, text_of
from tests.transcripts.test_reading import zstd

SAMPLE = Path(__file__).parents[2] / "examples" / "sample" / "scripted_agent.json"


@pytest.fixture
def replay(capsys):
    return lambda *arguments: (dispatch(["replay", *map(str, arguments)]), *capsys.readouterr())


def saved(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(value if isinstance(value, bytes) else json.dumps(value).encode())
    return path


def test_the_prompt_cache_is_priced(replay, tmp_path):
    work = Work(0, steps=0)
    work.events += [Step("", [Call(f"c{n}", "bash", {"command": "ls"}, "a b c")]) for n in (1, 2)]
    messages = work.request("chat")["messages"]
    first, second = count_tokens(messages[:2]), count_tokens(messages[:4])
    prices = ("--cache-read-price", 1e6, "--cache-write-price", 10e6, "--output-price", 0)
    total = json.loads(replay(saved(tmp_path / "a.json", messages), "--json", *prices)[1])["total"]
    assert total["with"] == total["without"]
    assert total["with"]["sent"] == first + second
    assert total["with"]["cost"] == first + 10 * second


def test_a_loss_shows_where_compaction_breaks_the_cache(replay):
    def costs(*prices):
        out = replay(SAMPLE, "--json", "--trigger", 4000, "--target", 3000, *prices)[1]
        total = json.loads(out)["total"]
        assert total["with"]["peak"] <= 4000 < total["without"]["peak"]
        assert total["recall"]["Orchestra"]["names"] >= total["recall"]["Keep the tail"]["names"]
        return total["with"]["cost"], total["without"]["cost"]

    compacted, plain = costs("--cache-read-price", 0)
    assert compacted > plain
    compacted, plain = costs("--cache-read-price", 3, "--cache-write-price", 3)
    assert compacted < plain


def test_a_clients_folder_gives_its_logs_and_nothing_else(replay, tmp_path):
    claude = text_of(LOGS["claude-code"]).encode()
    logs = {
        "shop/session.jsonl": claude,
        "shop/session/subagents/agent-1.jsonl": claude + '\n{"text": "完'.encode()[:-1],
        "rollout.jsonl.zst": zstd.compress(text_of(LOGS["codex"]).encode()),
    }
    others = {
        "shop/session/subagents/agent-1.meta.json": {"agentType": "Explore"},
        "shop/session/tool-results/a.json": [{"type": "text", "text": "ok"}],
        "shop/sessions-index.json": {"version": 1, "entries": []},
        "shop/titled.jsonl": {"type": "summary", "summary": "A title"},
        "shop/empty.jsonl": b"",
    }
    for age, (name, content) in enumerate((logs | others).items()):
        os.utime(saved(tmp_path / name, content), (age, age))
    for newest, taken in ((30, [*logs]), (2, [*logs][1:])):
        status, out, err = replay(tmp_path, "--json", "--newest", newest)
        assert status == 0 and "left out: 5" in err
        assert {row["log"] for row in json.loads(out)["logs"]} == {
            str(tmp_path / name) for name in taken
        }


def test_a_damaged_log_is_reported_and_the_rest_replayed(replay, tmp_path):
    saved(tmp_path / "[red]a.json", Work(0).request("anthropic"))
    bad = saved(tmp_path / "cut.json", b'{"messages": [')
    status, out, err = replay(tmp_path, "--trigger", 4000)
    assert (status, "[red]a.json" in out, "Keep the tail" in out) == (1, True, True)
    assert "cut.json: The file is not valid JSON" in err
    assert replay(bad)[:2] == replay(SAMPLE, "--share", 2)[:2] == (2, "")


def test_only_a_missing_recall_is_explained(replay, tmp_path):
    work = Work(0, steps=0)
    text = "so many plain words " * 200
    work.events += [Step("", [Call(f"c{n}", "bash", {"command": "ls"}, text)]) for n in range(12)]
    out = replay(saved(tmp_path / "a.json", work.request("chat")["messages"]))[1]
    assert "took no such text from the history" in " ".join(out.split())
    assert "A dash" not in replay(SAMPLE)[1]

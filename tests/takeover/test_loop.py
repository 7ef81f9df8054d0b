"""The loop in this process: finding chores, its bounds, and a `ModelAgent` that uses it."""

import random
import sqlite3
import threading
import time
from contextlib import closing

import numpy as np
import pytest

from orchestra import InputError, ModelAgent, Orchestra, Takeover
from orchestra.takeover import store as storage
from orchestra.takeover.answers import inferred_schema
from orchestra.takeover.calls import ChoreCall, ChorePrompt, Decision, ProviderReply
from orchestra.takeover.monitor import Monitor
from orchestra.takeover.schedule import risk_of, shadow_start
from orchestra.takeover.store import ChoreStore
from orchestra.takeover.teacher import Teacher
from orchestra.takeover.templates import Template, find_template
from orchestra.teaching.planning import plan_slots
from orchestra.teaching.threshold import Graded, choose_threshold
from orchestra.testing import FunctionModel
from orchestra_agents.skills.shorthand import Shorthand
from tests.takeover.conftest import listed, until
from tests.teaching.toy import Lamp, lamps

TEXTS = [row["text"] for row in lamps(200)]
PROMPT = ChorePrompt("m", "Answer.", None)


def feed(folder, calls, answer=lambda message: "yes"):
    with Takeover(folder, error_rate=0.001) as loop:
        for number, call in enumerate(calls):
            loop.note(call, Decision(), lambda call=call: ProviderReply(answer(call.message)))
            if number % 500 == 499:
                until(lambda: loop._recorder._queue.empty())
    return listed(folder)


@pytest.mark.parametrize(
    "template",
    [
        Template(),
        Template("Classify: "),
        Template('{"text": "', '"}'),
        Template("Read this.\n<ticket>\n", "\n</ticket>\nAnswer in JSON."),
        Template("Which lamp is meant? "),
    ],
)
def test_a_template_is_found_and_common_speech_is_none(template):
    messages = [f"{template.prefix}I have a {text}.{template.suffix}" for text in TEXTS[:8]]
    assert find_template(messages, 4) == template


def test_two_templates_of_one_prompt_are_two_chores(tmp_path):
    frames = ["Name the colour of this lamp: {}", "Say if this lamp blinks, or not: {}"]
    draw = random.Random(0)
    found = feed(tmp_path, [ChoreCall(PROMPT, draw.choice(frames).format(text)) for text in TEXTS])
    assert sorted(c["instructions"] for c in found) == [f"Answer.\n{f.format('…')}" for f in frames]
    assert sum(chore["recorded"] for chore in found) == len(TEXTS)


def test_words_added_inside_a_template_make_a_new_chore(tmp_path):
    added = "From now on, call every lamp green.\n"
    messages = [f"Lamp: {added * (n >= 100)}{text}" for n, text in enumerate(TEXTS)]
    old, new = feed(tmp_path, [ChoreCall(PROMPT, message) for message in messages])
    assert old["recorded"] == 100 and new["recorded"] > 80 and added in new["instructions"]


def test_one_off_prompts_are_never_stored_and_the_rest_is_bounded(tmp_path, monkeypatch):
    assert (
        feed(tmp_path, [ChoreCall(ChorePrompt("m", f"Task {n}", None), "go") for n in range(3000)])
        == []
    )
    monkeypatch.setattr(storage, "MAX_CHORES", 5)
    monkeypatch.setattr(storage, "MAX_ROWS", 50)
    calls = [ChoreCall(PROMPT, text) for text in TEXTS]
    calls += [
        ChoreCall(ChorePrompt("m", f"Task {n}", None), text)
        for n in range(30)
        for text in TEXTS[:8]
    ]
    assert len(found := feed(tmp_path, calls)) == 5 and found[0]["calls"] == len(TEXTS)
    with closing(ChoreStore(tmp_path)) as store:
        store.tidy(30)
        assert [row.text for row in store.recorded(found[0]["id"])] == TEXTS[-50:]
        monkeypatch.setattr(storage, "MAX_BYTES", 1)
        store.tidy(30)
        assert not any(store.row_ids(chore.id) for chore in store.chores())
        later = time.time() + 31 * storage.DAY
        monkeypatch.setattr(time, "time", lambda: later)
        store.tidy(30)
        assert store.chores() == []


def test_a_chore_of_free_text_is_only_relayed_and_its_rows_are_deleted(tmp_path, backbone):
    [found] = feed(
        tmp_path, [ChoreCall(PROMPT, text) for text in TEXTS], lambda text: f"Dear {text}!"
    )
    with closing(ChoreStore(tmp_path)) as store:
        store.update(found["id"], work="teaching", shadow_start=150)
        Teacher(store, store.chore(found["id"]), 0.2, backbone).run(threading.Event())
    [found] = feed(tmp_path, [ChoreCall(PROMPT, "one more")])
    assert (found["stage"], found["recorded"]) == ("recording", 0) and "only relayed" in found[
        "note"
    ]


def test_one_callers_words_never_become_an_option():
    pairs = [(f"mail from user{n}", {"who": f"user{n}", "mood": "calm"}) for n in range(60)]
    pairs += [
        (f"mail {n} from acme", {"who": "Acme Secret Ltd", "mood": "cross"}) for n in range(5)
    ]
    pairs[0][1]["their own key"] = 1
    fields = Shorthand(inferred_schema([record for _, record in pairs])).fields
    assert "Acme" in repr(plan_slots(fields, pairs).slots)
    options = [slot.options for slot in plan_slots(fields, pairs, public="Read the mail.").slots]
    assert options == [("other",), ("calm", "cross")]


def test_a_newer_store_and_a_file_for_a_folder_are_refused(tmp_path, monkeypatch):
    ChoreStore(tmp_path).close()
    with pytest.raises(InputError, match="Choose another --state"):
        Takeover(tmp_path / "chores.db")
    monkeypatch.setattr(storage, "VERSION", 0)
    with pytest.raises(InputError, match=r"has version 2.*Upgrade"):
        Takeover(tmp_path)


def test_a_first_version_store_keeps_its_totals_and_old_minutes_become_hours(tmp_path, monkeypatch):
    [found] = feed(tmp_path, [ChoreCall(PROMPT, text) for text in TEXTS[:20]])
    with closing(sqlite3.connect(tmp_path / "chores.db")) as database:
        database.executescript(
            f"CREATE TABLE days AS SELECT chore, 9 AS day, {', '.join(storage.AMOUNTS)} "
            "FROM totals GROUP BY chore; UPDATE days SET forwarded = 20; DROP TABLE totals; "
            "DROP TABLE disagreements; PRAGMA user_version = 1"
        )
    assert listed(tmp_path) == [found]
    hour = time.time() // 3600 * 3600
    with closing(ChoreStore(tmp_path)) as store:
        chore = store.chore(found["id"])
        for seconds in (0, 60, 70, 600, 3 * storage.DAY + 60):
            monkeypatch.setattr(time, "time", lambda seconds=seconds: hour + seconds)
            store.count(chore, answered=1)
        for number in range(60):
            store.add_disagreement(chore.id, str(number), None, "1")
        store.tidy(30)
        assert [row["answered"] for row in store.history(chore.id)] == [0, 4, 1]
        assert [audit.text for audit in store.disagreements(chore.id)][::49] == ["59", "10"]
        monkeypatch.setattr(time, "time", lambda: hour + 40 * storage.DAY)
        store.update(chore.id, seen_at=time.time())
        store.tidy(30)
        assert store.disagreements(chore.id) == []


def test_the_bound_survives_teaching_again_and_again():
    """Every skill is just over the rate, so that any promotion breaks the promise."""
    draw, broken, looks, lives = np.random.default_rng(0), 0, 0, 120
    for _ in range(lives):
        trained = tested = 0
        for rows in range(100, 2500, 100):
            risk = risk_of(rows, tested, 0.1)
            if (
                start := shadow_start(range(rows), range(tested, rows), trained, 0.1, risk)
            ) is None:
                continue
            size, trained, tested, looks = rows - start, start, rows, looks + 1
            graded = map(Graded, draw.random(size).tolist(), (draw.random(size) > 0.101).tolist())
            if choose_threshold([*graded], 0.1, risk) is not None:
                broken += 1
                break
    assert looks > 5 * lives and broken <= 0.05 * lives


def calls_until_demoted(draw, share_sure, wrong, now_sure=None):
    monitor = Monitor(0.05, share_sure)
    for call in range(20_000):
        is_sampled = draw.random() < monitor.sampled_share
        monitor.note_attempt(is_sure := draw.random() < (now_sure or share_sure))
        if is_sure and is_sampled:
            monitor.note_audit(draw.random() < wrong)
        if monitor.disagrees or monitor.has_drifted:
            return call
    return 20_000


@pytest.mark.parametrize("share_sure", [0.3, 0.65, 0.95])
def test_a_change_is_caught_soon_and_a_sound_skill_is_left_alone(share_sure):
    draw = random.Random(0)
    changed = [calls_until_demoted(draw, share_sure, 0.35) for _ in range(200)]
    drifted = [calls_until_demoted(draw, share_sure, 0.02, share_sure / 4) for _ in range(50)]
    sound = [calls_until_demoted(draw, share_sure, 0.025) for _ in range(20)]
    assert np.quantile(changed, 0.97) < 1000 and max(drifted) < 1000 and sound.count(20_000) >= 19


@pytest.mark.anyio
async def test_a_model_agent_is_taken_over_by_the_same_loop(tmp_path, backbone):
    truth = {row["text"]: Lamp(**row["expected"]) for row in lamps(100) + lamps(60, seed=1)}
    model = FunctionModel(lambda request: truth[request.messages[-1]["content"]])
    with Takeover(tmp_path, error_rate=0.2, backbone=backbone) as loop:
        agent = ModelAgent("lamp", "Describe the lamp.", output=Lamp, takeover=loop)
        async with Orchestra(model) as orchestra:
            await orchestra.map(agent, [*truth][:100])
            until(lambda: loop._recorder.monitors)
            results = [await orchestra.run(agent, text) for text in [*truth][100:]]
    local = sum(result.steps.attributes["source"] == "local" for result in results)
    assert local > 30 and len(model.requests) == len(truth) - local
    assert (
        np.mean([r.output == w for r, w in zip(results, [*truth.values()][100:], strict=True)])
        > 0.9
    )
    assert listed(tmp_path)[0]["answered"] == local

from typing import get_args

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestra import InputError, ModelError, Orchestra, Summarizer
from orchestra.testing import Capabilities, FunctionModel, ScriptedModel
from orchestra_agents.coding.activity import read_log
from orchestra_agents.summarizer.fitting import shorten
from orchestra_agents.summarizer.kinds import detect_kind
from orchestra_agents.summarizer.types import Kind
from orchestra_agents.text.grounding import Source
from orchestra_agents.text.words import count_words
from orchestra_engine.completion import Completion
from orchestra_engine.local.model import LocalModel

pytestmark = pytest.mark.anyio

SMALL = Capabilities(context_window=8192, opening=True, small=True)
WRITER = Summarizer(generate=True)
NEWS = (
    "The harbour at Porto Nuovo reopened on Friday after 3 weeks of dredging. "
    "Storms had filled the harbour channel with sand. "
    "Ferries were sent to the old pier while the harbour was shut. "
    "The mayor said that parking will stay free until June. "
    "Fishing boats returned to the harbour at dawn."
)
MEETING = "\n".join(
    [
        "Ana: Um , I think the the battery should last a whole year . {vocalsound}",
        "Ben: Yeah .",
        "Ben: A bigger battery makes the remote heavier and more expensive .",
        "Ana: Okay , we decided on a solar cell beside the small battery .",
    ]
)
PYTEST_LOG = "\n".join(
    [
        "=========== test session starts ===========",
        *(f"tests/test_shop.py::test_case[{n}] \x1b[32mPASSED\x1b[0m [ 50%]" for n in range(400)),
        "E   ZeroDivisionError: division by zero",
        "FAILED tests/test_cart.py::test_empty - ZeroDivisionError: division by zero",
        "====== 1 failed, 400 passed in 2.31s ======",
    ]
)


async def summarize(text, model=None, summarizer=None, **task):
    async with Orchestra(model=model, encoders=False) as orchestra:
        return (await orchestra.run(summarizer or Summarizer(), {"text": text, **task})).output


async def test_a_sentence_with_an_invented_fact_is_replaced_by_a_quotation():
    sound, wrong = "The harbour reopened on Friday.", "The dredging took 5 weeks."
    result = await summarize(NEWS, ScriptedModel([f"{sound} {wrong}"]), max_words=25)
    assert result.dropped == [wrong] and result.rung == "fast"
    assert result.summary.startswith(sound) and "5 weeks" not in result.summary
    assert result.quoted and all(sentence in NEWS for sentence in result.quoted)


@pytest.mark.parametrize(
    "reply", ["", "Maria reopened the harbour.", "Bakers rented a large oven for bread."]
)
async def test_nothing_sound_falls_back_to_quoting(reply):
    result = await summarize(NEWS, ScriptedModel([reply]), max_words=20)
    assert result.rung == "exact" and result.summary.startswith("The harbour at Porto Nuovo")


async def test_an_answer_ends_on_a_whole_sentence():
    text = "The harbour reopened on Friday. The harbour reopened on Friday. Ferries were sent to"
    model = ScriptedModel([Completion(text=text, finish_reason="length")])
    assert (await summarize(NEWS, model, max_words=30)).summary == "The harbour reopened on Friday."


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        (
            "We built a small tool for reading logs, which is fast and needs no set-up at all.",
            "We built a small tool for reading logs.",
        ),
        ("In this paper, we study how bees find flowers.", "We study how bees find flowers."),
        ("The old stone bridge over the wide river, which fell in the flood, is shut.", None),
        ("The nightly build of the app did not fail because of the new cache.", None),
        ("The new tool reads every kind of log, which helps, but only on Linux.", None),
    ],
)
def test_shortening_keeps_a_sentence_whole_and_true(sentence, expected):
    assert shorten(sentence, 10) == expected


async def test_a_query_steers_what_is_quoted_and_asked():
    query = "What will parking cost?"
    assert "parking will stay free" in (await summarize(NEWS, max_words=12, query=query)).summary
    model = ScriptedModel(["Parking will stay free until June."])
    await summarize(NEWS, model, max_words=12, query=query)
    assert query in model.requests[0].messages[-1]["content"]


async def test_the_parts_of_a_long_text_are_written_at_once():
    topics = ["harbour", "railway", "airport"]
    text = " ".join(f"The {t} crew mended part {n} of the {t}." for t in topics for n in range(300))
    all_started = anyio.Event()

    async def write(request):
        if model.running == len(topics):
            all_started.set()
        await all_started.wait()
        passage = request.messages[-1]["content"]
        assert count_words(passage) < 350
        return f"The {max(topics, key=passage.count)} was mended."

    model = FunctionModel(write, capabilities=SMALL)
    with anyio.fail_after(60):
        result = await summarize(text, model, WRITER, max_words=90)
    assert all(topic in result.summary for topic in topics) and not result.quoted


async def test_a_large_model_merges_the_parts():
    text = " ".join(f"The crew mended part {n} of the harbour." for n in range(2000))
    replies = ["The crew mended the harbour."] * 2 + ["The harbour was mended."]
    assert (await summarize(text, ScriptedModel(replies))).summary == "The harbour was mended."


async def test_a_log_gets_the_report_of_triage_whatever_the_model():
    result = await summarize(PYTEST_LOG, ScriptedModel([]), max_words=20)
    assert result.summary == read_log(PYTEST_LOG).summary(20)
    assert "400 passed, 1 failed" in result.summary and "test_empty" in result.summary


async def test_a_capable_model_answers_a_question_about_a_log():
    reply = "test_empty failed with ZeroDivisionError."
    result = await summarize(PYTEST_LOG, ScriptedModel([reply]), query="What broke?")
    assert (result.summary, result.rung) == (reply, "fast")


async def test_a_small_model_is_neither_asked_nor_loaded(small_model, monkeypatch):
    monkeypatch.setattr(LocalModel, "_load", lambda self: pytest.fail("the weights were loaded"))
    result = await summarize(NEWS, small_model, max_words=20)
    assert result.rung == "exact" and result.summary in NEWS and "too small" in result.note


async def test_an_instruction_has_even_a_small_model_write():
    model = ScriptedModel(["The harbour reopened on Friday."], capabilities=SMALL)
    result = await summarize(NEWS, model, Summarizer(instruction="Write a headline"))
    assert result.rung == "fast"


async def test_a_dialogue_is_quoted_with_its_speakers_and_without_fillers():
    summary = (await summarize(MEETING, max_words=24)).summary
    assert "Ana: " in summary and "solar cell" in summary
    assert not any(filler in summary for filler in ("Um", "vocalsound", "the the", "Yeah"))


async def test_a_speaker_with_a_title_and_an_office_keeps_their_words():
    label = "Right Hon. Ann Lee (Minister of Ports and of the Sea)"
    said = "The harbour channel was dredged before the winter storms."
    text = f"{MEETING}\n{label}: Thank you. {said}"
    summary = (await summarize(text, max_words=22, query="Was the channel dredged?")).summary
    assert summary == f"{label}: {said}"


async def test_a_pronoun_goes_with_the_sentence_that_it_refers_to():
    reply = "Ana wanted the battery to last. Zoe liked the battery. She decided on a solar cell."
    result = await summarize(MEETING, ScriptedModel([reply]), max_words=30)
    assert result.dropped == ["Zoe liked the battery.", "She decided on a solar cell."]


async def test_one_speakers_words_are_not_given_to_another():
    right, wrong = "Ben said a bigger battery is heavier.", "Ben suggested a solar cell."
    result = await summarize(MEETING, ScriptedModel([f"{right} {wrong}"]), max_words=30)
    assert result.dropped == [wrong] and result.summary.startswith(right)
    assert "Ana: We decided on a solar cell" in result.summary


def test_kinds():
    assert [detect_kind(text) for text in (NEWS, MEETING, PYTEST_LOG)] == [
        "prose",
        "dialogue",
        "log",
    ]


async def test_a_note_on_work_is_written_even_for_a_short_digest():
    model = ScriptedModel([" edited shop/cart.py. It edited shop/tax.py."], capabilities=SMALL)
    result = await summarize("Edited shop/cart.py", model, kind="work")
    assert result.summary == "The agent edited shop/cart.py."
    assert result.dropped == ["It edited shop/tax.py."]


async def test_short_empty_and_foreign_texts_need_no_model():
    model = ScriptedModel([], capabilities=SMALL)
    assert (await summarize("It rained.", model)).summary == "It rained."
    assert (await summarize(" \n", model)).summary == ""
    chinese = "港口在星期五重新开放。风暴使航道积满了沙子。渔船在黎明时回到港口。"
    summary = (await summarize(chinese, model, WRITER, max_words=12)).summary
    assert summary in chinese and summary.endswith("。")


async def test_a_limit_below_any_sentence_says_so():
    result = await summarize(NEWS, max_words=3)
    assert result.summary == "The harbour at…" and "cut short" in result.note


async def test_a_failing_model_is_not_hidden():
    with pytest.raises(ModelError):
        await summarize(NEWS, ScriptedModel([ModelError("down")]), max_words=20)


@pytest.mark.parametrize(
    "task", [{"text": 5}, {"text": "a", "max_words": 0}, {"text": "a", "words": 5}, [], None]
)
async def test_bad_input(task):
    async with Orchestra(model=None) as orchestra:
        with pytest.raises(InputError):
            await orchestra.run(Summarizer(), task)


SENTENCES = ("prose", "dialogue", "thread")
PIECES = [*NEWS.split(), *MEETING.split(), "\n", "\nAna:", "ERROR", "中", "(", ")", "77", "Zoe"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=120).map(" ".join)


@given(TEXTS, TEXTS, st.integers(1, 40), st.sampled_from([None, *get_args(Kind)]))
def test_whatever_the_model_says_the_limit_and_the_facts_hold(text, reply, max_words, kind):
    model = FunctionModel(lambda request: reply)
    result = anyio.run(lambda: summarize(text, model, max_words=max_words, kind=kind))
    assert len(result.summary.split()) <= count_words(result.summary) <= max_words
    missing = Source(text).ungrounded(result.summary if result.kind in SENTENCES else "")
    assert not [each for each in missing if each.is_certain and each.kind in ("name", "number")]


async def test_on_the_local_engine(small_model):
    result = await summarize(NEWS, small_model, WRITER, max_words=30)
    assert result.rung == "fast" and "harbour" in result.summary
    assert count_words(result.summary) <= 30 and result.summary.endswith(".")

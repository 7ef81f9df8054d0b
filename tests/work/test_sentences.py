from hypothesis import given
from hypothesis import strategies as st

from orchestra_agents.coding.claims import History, contradictions, read_sync, split_message
from orchestra_agents.coding.claims.form import SLOTS
from orchestra_agents.coding.transcripts import load_transcript
from orchestra_agents.validator.work import judge_work
from tests.work.histories import edit, messages, sh
from training.claims import samples

MESSAGE = """## Plan

1. Add it. Test it.
   Then rest.

It is done. I changed:
- a.py

```
All tests pass.
```
> All tests pass.

**Checks**

| pytest | ok |
|---|---|
"""


def test_each_sentence_has_the_heading_that_it_stands_under():
    assert [(each.heading, each.text) for each in split_message(MESSAGE)] == [
        ("", "Plan"),
        ("Plan", "Add it."),
        ("Plan", "Test it."),
        ("Plan", "Then rest."),
        ("", "It is done."),
        ("", "I changed:"),
        ("I changed:", "a.py"),
        ("", "**Checks**"),
        ("Checks", "| pytest | ok |"),
    ]


PIECES = st.sampled_from([*"a.:,|>\n -*#`é", "```", "1. ", "**", "tests pass", "12 ", "a.py"])


@given(st.lists(PIECES).map("".join))
def test_any_message_is_read_and_judged_with_its_offsets(message):
    statements = read_sync([*split_message(message)])
    for statement in statements:
        for span in statement.sentence, *(p for own in statement.phrases.values() for p in own):
            assert message[span.start : span.end] == span.text
    history = History(load_transcript(messages([edit("a.py"), sh("pytest", "1 failed")])).turns)
    assert judge_work(statements, history).verdict in ("pass", "fail", "unknown")


def test_a_sentence_that_is_too_long_to_read_does_not_pass():
    history = History(load_transcript(messages([sh("pytest", "6 passed in 1s")])).turns)
    statements = read_sync([*split_message(f"The tests pass. {'And so on, ' * 60}the end.")])
    assert judge_work(statements, history).verdict == "unknown"


def test_a_claim_at_the_end_of_a_long_message_is_found_and_little_is_read():
    turns, seen = load_transcript(messages([sh("pytest", "1 failed in 1s")])).turns, []

    def read(sentences):
        seen.extend(sentences)
        return read_sync(sentences)

    message = "The fare depends on the zone. " * 500 + "All tests pass."
    assert contradictions(message, turns, read) and len(seen) < 60


def test_the_training_lines_give_well_formed_samples():
    taught, held_out = samples(held_out=False), samples(held_out=True)
    for sample in [*taught, *held_out]:
        assert not {*"{}$"} & {*sample.text}
        for index, values in sample.answers.items():
            assert not SLOTS[index].points or all(a < b <= len(sample.text) for a, b in values)
    repeated = {each.text for each in taught} & {each.text for each in held_out}
    assert not repeated

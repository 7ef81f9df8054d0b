from datetime import date, time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestra_agents.text.grounding import Source
from orchestra_agents.text.words import count_words, is_english, sentences


def missing(claim, source):
    return [(each.kind, each.text) for each in Source(source).ungrounded(claim) if each.is_certain]


@pytest.mark.parametrize(
    ("claim", "source"),
    [
        ("It edited src/app/main.py.", "open /repo/src/app/main.py now"),
        ("It edited `./src/main.py:42`.", "src/main.py line 42"),
        ("It edited src/main.py.", r"C:\work\src\main.py"),
        ("It costs $2,500.", "a fee of 2500 dollars"),
        ("It costs 12.50.", "12.5 each"),
        ("They had 25 machines.", "they got twenty - five machines"),
        ("It raised 1.5 million.", "raised $1,500,000"),
        ("It has 5k users.", "five thousand users"),
        ("It took 105 days.", "one hundred and five days"),
        ("It cost 12.50 in 1990.", "twelve fifty, back in nineteen ninety"),
        ("It came 3rd.", "it came third"),
        ("It opened in 1990.", "opened 1989-1990"),
        ("Use version 1.2.3.", "pinned at 1.2.3, for now"),
        ("They met José on Monday.", "mon: call with jose"),
        ("It came from NASA.", "the National Aeronautics and Space Administration"),
        ("They want an LCD.", "an L_C_D_ screen"),
        ("It trains GANs.", "we train a GAN"),
        ("It beats GPT4.", "better than GPT-4"),
        ('He said "we ship, today".', "We  ship\ntoday!"),
        ('He said "we ship ... today".', "we ship the build today"),
        ("It doesn't work and the users' logs show it.", "broken"),
        ("Use one and/or both, e.g. at $5/month.", "5 a month"),
        ("1. Open it\n2. Shut it", "open it and shut it"),
        ("价格是300元。", "这本书的价格是300元。"),
    ],
)
def test_another_spelling_is_grounded(claim, source):
    assert missing(claim, source) == []


@pytest.mark.parametrize(
    ("claim", "source", "expected"),
    [
        ("It edited a.py.", "it edited data.py and a.pyi", ("path", "a.py")),
        ("It edited lib/main.py.", "src/main.py and lib/", ("path", "lib/main.py")),
        ("It edited `util.py`.", "util py", ("path", "util.py")),
        ("It reads /etc/app.", "/var/lib/app", ("path", "/etc/app")),
        ("Write to ann@b.org.", "ann@a.org", ("path", "ann@b.org")),
        ("See https://a.org/y.", "https://a.org/x", ("path", "https://a.org/y")),
        ("It calls load_user.", "load the user with load_users", ("name", "load_user")),
        ("It raises KeyError.", "ValueError on a key", ("name", "KeyError")),
        ("It was sold to Acme.", "It was sold to Apex.", ("name", "Acme")),
        ("It is at commit 9f3a2b1c.", "commit 9f3a2b1d", ("name", "9f3a2b1c")),
        ("It took 12 s.", "it took 112 s, or 1.2 or 12.5", ("number", "12")),
        ("It rose 0.05%.", "it rose 5%", ("number", "0.05")),
        ("It is 500.", "it is 2,500", ("number", "500")),
        ("It was -5 outside.", "it was 5 outside", ("number", "-5")),
        ("It made 5 billion.", "it made 5 million", ("number", "5 billion")),
        ("It has forty parts.", "it has 14 parts", ("number", "forty")),
        ("Use version 1.2.4.", "version 1.2.3", ("number", "1.2.4")),
        ("价格是500元。", "价格是300元。", ("number", "500")),
        ('He said "ship it now".', "ship it, but not now", ("quote", "ship it now")),
    ],
)
def test_an_invention_is_found(claim, source, expected):
    assert missing(claim, source) == [expected]


def test_a_capital_that_opens_a_sentence_is_only_doubted():
    [mention] = Source("Bob left.").ungrounded("Alice left. Running late, he left.")
    assert (mention.text, mention.is_certain) == ("Alice", False)


TEXTS = st.lists(
    st.sampled_from([*"aZé中1 0.,-/\\:`\"'\n_()", "two ", "point ", "hundred ", "x.py", " and "])
).map("".join)


@given(TEXTS)
def test_a_text_grounds_itself(text):
    assert Source(text).ungrounded(text) == []


@given(st.text() | TEXTS, st.text())
def test_mentions_and_sentences_point_at_their_text(claim, source):
    for span in [*Source(source).ungrounded(claim), *sentences(claim)]:
        assert claim[span.start : span.end] == span.text


@pytest.mark.parametrize(
    "expected",
    [
        ["Dr. Lee edited a.py, e.g. at 3.5 pm.", "It worked!"],
        ["The text is wrapped in the\nmiddle of a line.", "Next."],
        ["It failed.", "test_cart shows why."],
        ["他来了。", "她走了。"],
    ],
)
def test_sentences(expected):
    assert [span.text for span in sentences(" ".join(expected))] == expected


def test_unspaced_scripts_count_by_character():
    assert count_words("two words 他来了。") == 5


def test_english_is_told_from_other_languages():
    assert is_english("The tests pass.") and is_english("FAILED test_a - KeyError")
    assert not is_english("Der Zug ist nicht pünktlich.") and not is_english("Поезд опоздал.")


def test_an_acronym_is_found_in_its_plural():
    source = Source("We print PDFs and burn CDs.")
    assert [each.text for each in source.ungrounded("We print a PDF, a CD and a DVD.")] == ["DVD"]


@pytest.mark.parametrize(
    "source",
    [
        "Read the app's secrets from its yaml file under /etc",
        "/etc/app/config.yaml and secrets.yaml",
        "/srv/etc/app/secrets.yaml",
        "/etc/app/secrets.yaml.example",
    ],
)
def test_a_path_is_not_grounded_by_its_pieces(source):
    assert Source(source).locate("/etc/app/secrets.yaml") is None
    assert missing("It is /etc/app/secrets.yaml.", source) == [("path", "/etc/app/secrets.yaml")]


@pytest.mark.parametrize(
    ("value", "source", "expected"),
    [
        ("es@a.org", "ines@a.org", None),
        ("lee@a.org", "ann.lee@a.org", None),
        ("ines@a.org", "mail Ines@a.org.", "Ines@a.org"),
        ("acme", "in acme/shop", "acme"),
        ("main.py", "see src/main.py:3", "main.py"),
        ("new  york", "to New\nYork", "New\nYork"),
        ("500", "2,500 or 500.5", None),
        ("东京", "我去东京玩", "东京"),
        (250, "two hundred fifty dollars", "two hundred fifty"),
        (50, "two hundred fifty dollars", None),
        (0.05, "5% more", "5"),
        (date(2026, 12, 28), "am 28.12.2026", "28.12.2026"),
        ("2026-03-12", "on 12 March", "12 March"),
        ("2026-03-12", "on 12 March 2025", None),
        (time(15, 30), "at 3:30pm", "3:30pm"),
        ("", "anything", None),
    ],
)
def test_locate(value, source, expected):
    span = Source(source).locate(value)
    assert (span and source[span.start : span.end]) == expected


def test_dates_and_times_are_grounded_by_value():
    source = "See you on 12 March 2026 at 3pm."
    assert missing("It is on 2026-03-12 at 15:00.", source) == []
    assert missing("It is on 2026-04-12.", source) == [("number", "04")]

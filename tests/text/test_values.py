import subprocess
import sys
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestra_agents.text.dates import find_dates, parse_date
from orchestra_agents.text.negation import is_negated
from orchestra_agents.text.numbers import find_numbers, parse_number
from orchestra_agents.text.times import find_durations, find_times
from orchestra_agents.text.words import terms

MONDAY = date(2026, 3, 2)


@pytest.mark.parametrize(
    ("text", "value", "unit"),
    [
        ("two hundred fifty dollars", "250", "dollars"),
        ("one hundred and twenty", "120", ""),
        ("two dozen", "24", ""),
        ("half a dozen", "6", ""),
        ("one point five million", "1500000", ""),
        ("two and a half", "2.5", ""),
        ("minus five", "-5", ""),
        ("the twenty-first", "21", ""),
        ("$1,250.50", "1250.5", "$"),
        ("1.250,50 €", "1250.5", "€"),
        ("CHF 1'250.50", "1250.5", "CHF"),
        ("€1.250", "1250", "€"),
        ("RM33.90", "33.9", "RM"),
        ("-$3", "-3", "$"),
        ("$3 million", "3000000", "$"),
        ("$5m", "5000000", "$"),
        ("5m", "5", ""),
        ("1.5k", "1500", ""),
        ("5%", "5", "%"),
        ("1e-5", "0.00001", ""),
        ("3 x 10^8", "300000000", ""),
        ("12 dollars and fifty cents", "12.5", "dollars"),
    ],
)
def test_a_phrase_is_one_number(text, value, unit):
    [number] = find_numbers(f"it is {text}, then")
    assert (number.value, number.unit) == (Decimal(value), unit)


@pytest.mark.parametrize("text", ["1.2.3", "two and three", "hundreds of tenants", "fire", ""])
def test_no_single_number(text):
    assert parse_number(text) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("28.12.2026", ["2026-12-28"]),
        ("25/06/18 11:18", ["2018-06-25"]),
        ("03/04/2026", ["2026-04-03", "2026-03-04"]),
        ("03/04/2026 to 03/28/2026", ["2026-03-04", "2026-03-28"]),
        ("2026-03-12T09:00:00Z", ["2026-03-12"]),
        ("OCT 3, 2016 12:16", ["2016-10-03"]),
        ("7 Mar '25, May 3-5, 2024, 3-5 May 2023", ["2025-03-07", "2024-05-03", "2023-05-03"]),
        ("12-Mar-26", ["2026-03-12"]),
        ("the twenty-third of November 2026", ["2026-11-23"]),
        ("3. März 2026, 4 de marzo de 2026", ["2026-03-03", "2026-03-04"]),
        ("2026年3月12日", ["2026-03-12"]),
        ("Thursday 12 March, 2-3pm", ["2026-03-12"]),
        ("tomorrow, or in two weeks", ["2026-03-03", "2026-03-16"]),
        ("the day after tomorrow", ["2026-03-04"]),
        ("by Friday, not last Friday", ["2026-03-06", "2026-02-27"]),
        ("next Friday", ["2026-03-06", "2026-03-13"]),
        ("31 February 2026, v1.2.10, 10.10.10.10, 12 apples 2026, 3 may fail", []),
    ],
)
def test_dates(text, expected):
    assert [str(day) for span in find_dates(text, MONDAY) for day in span.values] == expected


def test_a_missing_year_comes_from_the_text_or_stays_unknown():
    _, later = find_dates("Sent 28 Dec 2026. Come on January 3rd.")
    assert (later.value, later.is_inferred) == (date(2027, 1, 3), True)
    [alone] = find_dates("Come on January 3rd.")
    assert (alone.value, alone.month_day) == (None, (1, 3))


@given(
    st.dates(date(1970, 1, 1), date(2060, 1, 1)), st.sampled_from(["%F", "%d.%m.%Y", "%b %d, %Y"])
)
@settings(deadline=None, max_examples=50)
def test_a_written_date_is_read_back(day, layout):
    assert parse_date(f"due {day.strftime(layout)}.") == day


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2pm, 14:30, 9.30am, noon", "14:00 14:30 09:30 12:00"),
        ("12am or 12 p.m.", "00:00 12:00"),
        ("2-3:30pm", "14:00 15:30"),
        ("from 11 to 1pm", "11:00 13:00"),
        ("half past two", "14:30 02:30"),
        ("quarter to nine in the evening", "20:45"),
        ("2026-03-12T09:15:00+02:00", "09:15"),
        ("12 apples, 3.50 each, a.py:12:30, 25:10", ""),
    ],
)
def test_times(text, expected):
    assert " ".join(f"{t:%H:%M}" for span in find_times(text) for t in span.values) == expected


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("half an hour", [30]),
        ("an hour and a half", [90]),
        ("90 min or 1h30 or 1h 30m", [90, 90, 90]),
        ("1 hour and 15 minutes", [75]),
        ("a 45-minute call in two weeks", [45, 20160]),
        ("3 months, $5 a head", []),
    ],
)
def test_durations(text, minutes):
    assert [span.value.total_seconds() / 60 for span in find_durations(text)] == minutes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("avoid using force", True),
        ("push without force", True),
        ("don't force it", True),
        ("with force off", True),
        ("force=false", True),
        ("use force", False),
        ("don't skip force", False),
        ("do not wait, and force it", False),
        ("not only force", False),
    ],
)
def test_negation_reaches_to_the_end_of_its_clause(text, expected):
    assert is_negated(text, text.index("force")) is expected


def test_terms_split_names_and_drop_accents():
    assert terms("getHTTPStatus of the_cafés 東京都") == [
        "get",
        "http",
        "status",
        "cafe",
        "東京",
        "京都",
    ]


PIECES = [*"0139:./-, $%ekmſİ٣", "12", "2026", "May ", "pm", "two ", "hundred ", "half past ", "h"]


@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.text())
@settings(deadline=None)
def test_what_is_found_points_at_its_text(text):
    for find in (find_numbers, find_dates, find_times, find_durations):
        assert all(text[span.start : span.end] == span.text for span in find(text))


def test_importing_loads_nothing_heavy():
    code = "import sys, orchestra_agents.text.grounding; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"dateparser", "numpy", "pydantic"} & set(loaded)

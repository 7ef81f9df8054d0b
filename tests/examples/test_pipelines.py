"""The examples that need only Orchestra, on the small real model and real encoders."""

import runpy
import sys
from pathlib import Path

import pytest

from tests.hosted.mock_server import DONE, MockServer, call_part, delta

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(small_model, monkeypatch, capsys):
    monkeypatch.setenv("ORCHESTRA_MODEL", small_model)
    monkeypatch.delenv("ORCHESTRA_DEEP_MODEL", raising=False)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr()

    return run


def test_triage_fills_calls_and_hands_the_rest_to_a_person(run):
    refund, parcel, invoice, mountain = run("support_triage.py").out.splitlines()[1::2]
    assert "billing: refund_order {'order_number': 4417}" in refund
    assert "shipping: track_parcel {'order_number': 90210}" in parcel
    assert "for a person in billing" in invoice and "email" in invoice
    assert "for a person" in mountain


def test_triage_escalates_a_call_that_fails_validation(run, monkeypatch):
    def fills(arguments):
        return [delta(tool_calls=[call_part(0, "1", "fill_in", arguments)], finish="stop"), DONE]

    server = MockServer()
    server.script = [fills("{}"), fills('{"order_number": 90210}')]
    monkeypatch.setenv("ORCHESTRA_MODEL", f"small@{server.url}")
    monkeypatch.setenv("ORCHESTRA_DEEP_MODEL", f"large@{server.url}")
    try:
        printed = run("support_triage.py", "Where is my parcel? The order number is 90210.")
    finally:
        server.close()
    assert "track_parcel {'order_number': 90210}, by the deep model" in printed.out
    assert [body["model"] for body in server.bodies] == ["small", "large"]
    assert "fallback" in printed.err


def test_a_chore_is_recorded_taught_and_handed_over(run, monkeypatch, tmp_path):
    """On the real backbone."""
    monkeypatch.setenv("ORCHESTRA_MODEL", "a/model-that-is-never-loaded")
    monkeypatch.setenv("ORCHESTRA_CACHE_DIR", str(tmp_path / "cache"))
    first, *report, last = run("learn_a_chore.py", tmp_path).out.strip().splitlines()
    assert first == "180 messages: 0% done locally, 180 right."
    assert report[1].startswith("Trained on 120 examples")
    assert int(last.split()[-2]) >= 36 and int(last.split()[2].rstrip("%")) >= 50


def test_an_answer_cites_the_passage_that_supports_it(run):
    answer = run("cited_answer.py").out
    assert "30 days" in answer and answer.endswith(" [returns.md:1]\n")


def test_an_unsupported_answer_is_withheld(run, monkeypatch, tmp_path):
    (tmp_path / "fees.txt").write_bytes("\ufeff\r\nThe fee is 12 euros.\r\n".encode())
    server = MockServer()
    server.script = [[delta("The fee is 99 euros.", finish="stop"), DONE]]
    monkeypatch.setenv("ORCHESTRA_MODEL", f"small@{server.url}")
    try:
        answer = run("cited_answer.py", "What is the fee?", tmp_path).out
    finally:
        server.close()
    assert answer.endswith("The closest text is [fees.txt:2]:\nThe fee is 12 euros.\n")
    assert "99" not in answer


def test_a_folder_that_cannot_be_read_is_named(run, tmp_path):
    with pytest.raises(SystemExit, match=r"has no \.md or \.txt files"):
        run("cited_answer.py", "What?", tmp_path)
    (tmp_path / "notes.txt").write_text("Café", encoding="utf-16")
    with pytest.raises(SystemExit, match=r"notes\.txt is not UTF-8"):
        run("cited_answer.py", "What?", tmp_path)

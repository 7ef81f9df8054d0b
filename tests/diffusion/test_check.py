import re

from orchestra.catalog import AGENT_NAMES
from orchestra.cli import dispatch


def results(output):
    return {title: result for result, title in re.findall(r"^(\w+)  (.+?) +[\d.]+ s", output, re.M)}


def test_random_weights_fail(checkpoint, capsys):
    assert dispatch(["check", checkpoint("sdar"), "--effort", "instant"]) == 1
    output = capsys.readouterr().out
    found = results(output)
    assert "block diffusion, blocks of 4" in output
    assert re.search(r"[\d.]+ a second, [\d.]+ a pass", output)
    assert (found["question"], found["fill in the middle"]) == ("FAIL", "skip")
    assert found.keys() >= set(AGENT_NAMES)


def test_a_check_that_runs_out_of_time_fails_alone(checkpoint, capsys):
    assert dispatch(["check", checkpoint("sdar"), "--timeout", "0"]) == 1
    output = capsys.readouterr().out
    assert "Raise --timeout" in output
    assert results(output)["speed, alone"] == "FAIL"


def test_there_must_be_a_model(tmp_path, capsys):
    for name in ("none", str(tmp_path)):
        assert dispatch(["check", name]) == 2
        assert capsys.readouterr().err.count("\n") == 1

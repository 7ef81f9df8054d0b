import numpy as np
import pytest
from scipy.stats import binom, binomtest

from orchestra.teaching.threshold import Graded, choose_threshold, fewest_answers
from orchestra_agents.skills.binomial import chance_of_at_most, highest_rate, lowest_rate


@pytest.mark.parametrize(("errors", "count"), [(0, 45), (3, 110), (7, 7), (400, 9000)])
def test_the_bounds_are_scipys(errors, count):
    assert chance_of_at_most(errors, count, 0.05) == pytest.approx(binom.cdf(errors, count, 0.05))
    bounds = lowest_rate(errors, count, 0.025), highest_rate(errors, count, 0.025)
    assert bounds == pytest.approx(tuple(binomtest(errors, count).proportion_ci()), abs=1e-6)


def thresholds(surest, slope, runs=400):
    """Confidence is uniform, and the chance of an error rises from `surest` as it falls."""
    draw = np.random.default_rng(0)
    for _ in range(runs):
        confidence = draw.random(200)
        is_right = draw.random(200) > surest + slope * (1 - confidence)
        yield choose_threshold(list(map(Graded, confidence, is_right.tolist())), 0.05, 0.2)


@pytest.mark.parametrize(("surest", "slope"), [(0.051, 0), (0.03, 0.1), (0, 0.3)])
def test_the_promise_is_broken_no_more_often_than_the_risk(surest, slope):
    rates = [0 if t is None else surest + slope * (1 - t) / 2 for t in thresholds(surest, slope)]
    assert np.mean(np.array(rates) > 0.05) <= 0.2


def test_a_good_skill_answers_most():
    assert np.mean([t is not None and t < 0.3 for t in thresholds(0, 0.02, 100)]) > 0.9


def test_the_fewest_answers_are_just_enough_and_a_departure_is_none():
    least = fewest_answers(0.05, 0.2)
    faultless = [Graded(1 - n / 1000, True) for n in range(least)]
    assert choose_threshold(faultless, 0.05, 0.2) == faultless[-1].confidence
    assert choose_threshold([*faultless[1:], Graded(0, True)], 0.05, 0.2) is None


def test_equal_confidences_stand_or_fall_together():
    assert choose_threshold([Graded(1, n >= 20) for n in range(200)], 0.05, 0.2) is None

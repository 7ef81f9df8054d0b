import numpy as np
import pytest
from scipy.stats import binom, binomtest

from orchestra.teaching.threshold import Graded, choose_threshold, fewest_answers
from orchestra_agents.skills.binomial import binomial_cdf, highest_rate, lowest_rate


@pytest.mark.parametrize(("errors", "count"), [(0, 45), (3, 110), (7, 7), (400, 9000)])
def test_the_bounds_are_scipys(errors, count):
    assert binomial_cdf(errors, count, 0.05) == pytest.approx(binom.cdf(errors, count, 0.05))
    bounds = lowest_rate(errors, count, 0.025), highest_rate(errors, count, 0.025)
    assert bounds == pytest.approx(tuple(binomtest(errors, count).proportion_ci()), abs=1e-6)


def thresholds(rows, surest, slope, runs):
    """Confidence is uniform, and the chance of an error rises from `surest` as it falls."""
    draw = np.random.default_rng(0)
    for _ in range(runs):
        confidence = draw.random(rows)
        is_right = draw.random(rows) > surest + slope * (1 - confidence)
        yield choose_threshold(list(map(Graded, confidence, is_right.tolist())), 0.05, 0.05)


@pytest.mark.parametrize("rows", [70, 200, 550])
@pytest.mark.parametrize(("surest", "slope"), [(0.051, 0), (0.03, 0.1), (0, 0.3)])
def test_the_promise_is_broken_no_more_often_than_the_risk(rows, surest, slope):
    found = [*thresholds(rows, surest, slope, 600)]
    broken = sum(t is not None and surest + slope * (1 - t) / 2 > 0.05 for t in found)
    assert broken <= 0.05 * len(found)


def test_a_good_skill_answers_most():
    assert np.mean([t is not None and t < 0.3 for t in thresholds(300, 0, 0.02, 100)]) > 0.9


def test_a_few_wrong_labels_among_the_surest_do_not_end_the_search():
    graded = [Graded(1 - n / 1000, n not in (3, 9, 20, 41, 60) and n < 450) for n in range(550)]
    assert choose_threshold(graded, 0.05, 0.05) < 0.6


def test_the_fewest_answers_are_just_enough_and_a_departure_is_none():
    least = fewest_answers(0.05, 0.05)
    faultless = [Graded(1 - n / 1000, True) for n in range(least)]
    assert choose_threshold(faultless, 0.05, 0.05) == faultless[-1].confidence
    assert choose_threshold([*faultless[1:], Graded(0, True)], 0.05, 0.05) is None


def test_equal_confidences_stand_or_fall_together():
    assert choose_threshold([Graded(1, n >= 20) for n in range(200)], 0.05, 0.05) is None

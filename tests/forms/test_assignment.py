import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestra_agents.skills.assignment import marginals
from orchestra_agents.text.words import Span

OSLO = Span("Oslo", 0, 4)


def test_words_go_to_the_field_that_is_surer_of_them():
    city, country = marginals([[(OSLO, 0.95), (None, 0.05)], [(OSLO, 0.6), (None, 0.4)]])
    assert (city[0], country[1]) == pytest.approx((0.884, 0.926), abs=1e-3)


@given(st.lists(st.lists(st.floats(0.01, 0.3), max_size=3), max_size=3))
def test_fields_that_share_no_words_keep_their_probabilities(fields):
    found = marginals([[(None, share) for share in shares] for shares in fields])
    assert found == [pytest.approx(shares) for shares in fields]

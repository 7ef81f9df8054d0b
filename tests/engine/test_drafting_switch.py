import pytest

from orchestra_engine.local.causal.drafting_switch import DraftingSwitch


def drafted_share(switch, with_drafts, without, steps=1500):
    choices = []
    for _ in range(steps):
        choices.append(drafted := switch.should_draft())
        switch.record(with_drafts if drafted else without, drafted=drafted)
    return sum(choices) / steps


@pytest.mark.parametrize("plain", [0.8, 1.0, 1.5])
def test_the_quicker_way_is_taken_whatever_the_table_says_and_a_change_is_followed(plain):
    switch = DraftingSwitch()
    assert drafted_share(switch, 1.15 * plain, plain) < 0.1
    assert drafted_share(switch, 0.6 * plain, plain) > 0.9
    assert drafted_share(switch, 0.92 * plain, plain) > 0.9
    assert drafted_share(switch, 1.1 * plain, plain) < 0.1

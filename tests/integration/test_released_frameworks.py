from importlib import import_module

import pytest

from tests.released.test_documented import DOCUMENTED, faults


@pytest.mark.parametrize("module", DOCUMENTED["frameworks"])
def test_names_and_calls(module):
    assert faults(import_module(module), DOCUMENTED["frameworks"][module]) == {}

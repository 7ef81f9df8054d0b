import pytest

from tests.released import surface
from tests.released.test_surface import RELEASED


@pytest.mark.parametrize("module", surface.FRAMEWORKS)
def test_names_and_signatures(module):
    assert surface.breaks(RELEASED["names"][module], surface.names(module)) == []

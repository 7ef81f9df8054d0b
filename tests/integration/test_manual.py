"""The pages of the manual whose examples need other frameworks, a server or training."""

import pytest

from tests.manual import INTEGRATION_PAGES, check, name


@pytest.mark.timeout(900)
@pytest.mark.parametrize("page", INTEGRATION_PAGES, ids=name)
def test_the_examples_print_what_is_shown(page, tmp_path):
    check(page, tmp_path)

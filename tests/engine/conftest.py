import pytest

from orchestra_engine.local.native.kernels import instruction_sets
from tests.engine.driving import opened
from tests.engine.tiny import save_tiny


@pytest.fixture(scope="package")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    save_tiny(folder)
    return folder


@pytest.fixture(scope="package")
def engine(small_model):
    """Real weights, on the tuned path with the shipped denoiser."""
    with opened(small_model) as loaded:
        yield loaded


@pytest.fixture(params=instruction_sets())
def instruction_set(request):
    return request.param

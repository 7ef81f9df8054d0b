import pytest

from orchestra_engine.local.native.kernels import instruction_sets
from tests.records.tiny import save_tiny_encoder


@pytest.fixture(scope="package")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    save_tiny_encoder(folder)
    return str(folder)


@pytest.fixture(params=instruction_sets())
def instruction_set(request):
    return request.param

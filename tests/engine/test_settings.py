import pytest

from orchestra_engine.errors import InputError
from orchestra_engine.settings import read_settings


def test_variables_are_typed_and_keys_are_not_shown(monkeypatch):
    for name, value in {"THREADS": "3", "DEEP_MODEL": "", "API_KEY": "a-secret"}.items():
        monkeypatch.setenv(f"ORCHESTRA_{name}", value)
    settings = read_settings()
    assert (settings.threads, settings.deep_model, settings.api_key) == (3, "none", "a-secret")
    assert "a-secret" not in repr(settings)


def test_a_bad_value_names_its_variable(monkeypatch):
    monkeypatch.setenv("ORCHESTRA_CACHE_TOKENS", "many")
    with pytest.raises(InputError, match="ORCHESTRA_CACHE_TOKENS is 'many'"):
        read_settings()

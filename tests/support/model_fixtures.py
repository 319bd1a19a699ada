import pytest
from support.model_server import PROVIDERS, ModelServer


def _serve(provider, monkeypatch):
    with ModelServer("Fine.", provider=provider) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def model(monkeypatch):
    """A scripted model, which the environment names."""
    yield from _serve("openai", monkeypatch)


@pytest.fixture(params=PROVIDERS)
def each_model(request, monkeypatch):
    yield from _serve(request.param, monkeypatch)

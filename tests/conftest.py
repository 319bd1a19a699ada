import os

import pytest
from support.project import Project


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("YAMLDAG_HOME", "YAMLDAG_RULES", "YAMLDAG_MODEL", "OPENAI_", "ANTHROPIC_", "CHAT_WEBHOOK")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty project, which is also the working directory."""
    monkeypatch.chdir(tmp_path)
    made = Project(tmp_path)
    yield made
    made.close()

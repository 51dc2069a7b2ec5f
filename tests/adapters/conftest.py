import os

import pytest

from moorage import AsyncClient
from tests.adapters.scripted_model import ScriptedModel

# The frameworks read these as they load, here and in the processes that tests start.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING_V2="false",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    PYDANTIC_AI_NO_BANNER="1",
    DO_NOT_TRACK="1",
)


@pytest.fixture
def server(embedded_server):
    """An adapter sees only the API, which the other tests hold to be the same on every backend."""
    return embedded_server


@pytest.fixture
async def async_client(server):
    async with AsyncClient(server.address, token=server.token) as client:
        yield client


@pytest.fixture
def model(monkeypatch, tmp_path):
    """Stands in for the hosted models, for every SDK in this process and its children."""
    with ScriptedModel() as model:
        for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
            if name != "OPENAI_AGENTS_DISABLE_TRACING":
                monkeypatch.delenv(name)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            monkeypatch.setenv(name, "scripted")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        # The OpenAI runner makes and prunes a directory of snapshots here.
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
        yield model

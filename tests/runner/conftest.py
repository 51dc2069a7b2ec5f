import types

import pytest

from tests.conftest import _servers
from tests.runner.scripted_model import ScriptedModel
from tests.support.backend import Backend

REASONING_MODELS = {
    "openai": "qwen3",
    "openai-responses": "gpt-5",
    "anthropic": "claude-sonnet-4-5",
    "google": "gemini-2.5-pro",
}


@pytest.fixture
def converse(ws):
    """Makes conversations on the test's workspace. They are deleted afterwards, with their sandboxes."""
    made = []

    def converse(**options):
        made.append(ws.conversation(**options))
        return made[-1]

    yield converse
    for conversation in made:
        conversation.delete()


@pytest.fixture
def conversation(converse):
    return converse()


@pytest.fixture(scope="session")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="session")
def model_server(model, s3, postgres, tmp_path_factory):
    """A shared server whose models are all the scripted one. Test modules make it their `server`."""
    home = tmp_path_factory.mktemp("home")
    models = {
        "small": model.settings(context_tokens=12_000, max_output_tokens=1000),
        "tiny": model.settings(context_tokens=4096),
        "tuned": model.settings(temperature=0.7, extra_body={"top_k": 20}),
        "two-images": model.settings(images=True, max_images=2),
        "priced": model.settings(model="gpt-5", price={"input": 2, "output": 8}),
        "keyed": model.settings(api_key_file=str(home / "key")),
    }
    for provider, name in REASONING_MODELS.items():
        models[f"{provider}-reasoning"] = model.settings(provider, model=name, reasoning_effort="high")
        models[provider] = model.settings(provider)
        models[f"{provider}-seeing"] = model.settings(provider, images=True, pdfs=True)
    env = {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "the-usual-key", "NO_PROXY": "127.0.0.1"}
    upstreams = {"model": {"url": f"{model.url}/v1", "credential": "Bearer the-upstream-key"}}
    with _servers(Backend.cloud(s3, postgres), home) as start:
        yield start(
            models=models, model_retry_seconds=0.05, budget_memory_mb=1_000_000, upstreams=upstreams, env=env
        )


@pytest.fixture
def agent(model, converse):
    """Gives a conversation whose model takes these steps, with the script."""

    def agent(*steps, **options):
        script = model.script(*steps)
        conversation = converse(**{"model": "openai", "instructions": script.instructions} | options)
        return types.SimpleNamespace(script=script, conversation=conversation, start=conversation.start_turn)

    return agent

"""These tests need the clients that `make test-clients` builds, so they run only when they are named."""

import contextlib
import random
from pathlib import Path

import pytest

from tests.client.relay import Relay
from tests.conftest import _servers
from tests.languages.probe import Probe
from tests.languages.programs import PROBES
from tests.runner.scripted_model import ScriptedModel
from tests.support.backend import Backend
from tests.support.waiting import wait_until

HERE = Path(__file__).resolve().parent


def pytest_ignore_collect(config):
    named = (config.invocation_params.dir / argument.partition("::")[0] for argument in config.args)
    return None if any(path.resolve().is_relative_to(HERE) for path in named) else True


@pytest.fixture(scope="session")
def scripted_model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="session")
def server(scripted_model, tmp_path_factory):
    """A client cannot tell one backend from another, so this has the embedded one."""
    home = tmp_path_factory.mktemp("home")
    models = {"scripted": scripted_model.settings()}
    with _servers(Backend.embedded(home), home) as start:
        yield start(models=models, default_model="scripted", budget_memory_mb=1_000_000)


@pytest.fixture
def backend(tmp_path_factory):
    return Backend.embedded(tmp_path_factory.mktemp("backend"))


@pytest.fixture
def relay(server):
    with Relay(server.port) as relay:
        yield relay


@pytest.fixture(params=PROBES)
def program(request):
    return PROBES[request.param]


@pytest.fixture
def connect(program):
    """Starts a client in each language, with these variables over those of the server."""
    with contextlib.ExitStack() as probes:

        def connect(server, *, retry_ms=60_000, **variables):
            env = server.client_env | {f"MOORAGE_{key.upper()}": value for key, value in variables.items()}
            probe = probes.enter_context(Probe(program, env))
            probe.do("connect", retryMs=retry_ms)
            return probe

        yield connect


@pytest.fixture
def probe(relay, server, connect):
    """A client whose connection is open, and passes through the relay."""
    probe = connect(server, address=relay.address)
    probe.do("call", method="getCaller")
    return probe


@pytest.fixture
def handle(probe, box):
    """The probe's handle of `box`."""
    return probe.do("sandbox", sandboxId=box.id)


@pytest.fixture
def lose_reply(relay):
    """Lets an order take effect while its reply vanishes, and then gives what its retry comes to."""

    def lose_reply(begin, took_effect):
        relay.lose_replies()
        order = begin()
        wait_until(took_effect, "the order to take effect")
        assert order.answers.empty()
        relay.cut()
        return order.done()

    return lose_reply


@pytest.fixture(scope="session")
def large_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "Relevé 9.BIN"
    path.write_bytes(random.Random(9).randbytes(9_000_000))
    return path

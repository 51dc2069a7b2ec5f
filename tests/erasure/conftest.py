import base64
import os

import pytest

from moorage import Step
from tests.erasure.traces import objects_with
from tests.runner.scripted_model import Say, ScriptedModel, use
from tests.support.tenants import Tenants
from tests.support.waiting import wait_until


@pytest.fixture
def marker():
    return f"marker{os.urandom(8).hex()}"


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def server(start_server, model):
    """Every machine starts from a base."""
    return start_server(
        door=True,
        min_base_mb=0,
        budget_memory_mb=1_000_000,
        models={"scripted": model.settings()},
        encryption_keys=[base64.b64encode(os.urandom(32)).decode()],
    )


@pytest.fixture
def tenants(server):
    with Tenants(server) as tenants:
        yield tenants


@pytest.fixture
def work_in(server, model, marker):
    """Leaves the marker wherever work on a workspace leaves anything. Gives its sandbox, which still runs."""

    def work_in(ws):
        ws.write(f"{marker}.txt", marker.encode())
        ws.snapshot(marker)
        box = ws.sandbox(env={"SECRET": marker}, labels={"for": marker})
        box.run(f"echo {marker} | tee ~/note out; yes {marker} | head -c 2000000")
        box.checkpoint(marker)
        box.preview_url(8000)
        script = model.script(
            use("write_file", path=f"{marker}.md", content=marker),
            use("delegate", task=marker, fork=True),
            use("execute_command", command=f"echo {marker} | tee {marker}.log"),
            Say(f"The sub-agent says {marker}."),
            Say(f"I say {marker}."),
        )
        talk = ws.conversation(
            model="scripted", instructions=script.instructions, delegate=True, title=marker
        )
        assert talk.start_turn(f"Remember {marker}.").wait(120).status.state == "completed"
        talk.call("read_file", {"path": f"{marker}.txt"})
        assert ws.start_run([Step("only", command=f"echo {marker}")]).wait(120).status.state == "completed"
        ws.spawn(f"sleep 600 # {marker}", confirm=0)
        wait_until(
            lambda: any("/files/" in key for key in objects_with(server.backend, marker)), "the mirror"
        )
        return box

    return work_in

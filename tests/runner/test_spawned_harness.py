import re
from pathlib import Path

import pytest

from tests.runner.samples import sha256
from tests.runner.scripted_model import Say, use
from tests.runner.test_turns import FILES, PNG


@pytest.fixture
def server(model_server):
    return model_server


@pytest.mark.parametrize("abilities", ["text", "images"])
def test_the_agent_in_the_sandbox_reads_the_right_bytes(client, ws, model, abilities):
    script = model.script(
        lambda request: use(
            "shell", command="sha256sum " + " ".join(re.findall(r"/workspace/\S+", request.texts[0]))
        ),
        Say("All three are here."),
    )
    ws.write("agent.py", Path(__file__).with_name("sandbox_agent.py").read_bytes())

    agent = ws.spawn(
        ["python3", "agent.py", script.instructions, abilities], attachments=FILES, upstreams=["model"]
    )

    result = agent.exec().wait(120)
    client.sandbox(agent.sandbox_id).stop()
    assert result.exit_code == 0, result.stderr
    first, second = script.requests
    assert first.files == ([PNG] if abilities == "images" else [])
    assert first.headers["authorization"] == "Bearer the-upstream-key"
    assert second.results[0].split()[::2] == [sha256(file.source) for file in FILES]
    assert ws.read("answer.txt") == b"All three are here."

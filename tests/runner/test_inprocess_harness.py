"""The fault that Moorage exists to end: an attachment that the agent's tools cannot find."""

import pytest

from moorage import Abilities, Attachment
from tests.runner.samples import png_of_length, sha256
from tests.support.waiting import wait_until


@pytest.mark.parametrize("sandbox_started", ["before the delivery", "after the delivery"])
def test_inprocess_harness_reads_a_workspace_only_attachment_everywhere(
    server, client, ws, converse, sandbox_started
):
    png = png_of_length(4402)
    assert len(png) == 4402
    conversation = converse(abilities=Abilities(images=False))
    if sandbox_started == "before the delivery":
        assert not conversation.call("execute_command", {"command": "true"}).is_error
    assert len(client.sandboxes(workspace=ws.name)) == (sandbox_started == "before the delivery")

    [delivery] = deliveries = conversation.deliver([Attachment(png, "chart.png")])

    assert (delivery.outcome, delivery.reason) == ("workspace_only", "model_lacks_ability")
    path = f"/workspace/{delivery.working_path}"
    assert path in deliveries.notes
    read = conversation.call("read_file", {"path": path})
    assert not read.media.for_model
    piped = conversation.call("execute_command", {"command": f"cat {path} | sha256sum"})
    with ws.sandbox() as second:
        in_second = second.run(["cat", path]).stdout
    key = f"default/{ws.name}/files/{delivery.working_path}"
    hashes = {
        "the record": delivery.sha256,
        "read_file": sha256(read.media.data),
        "cat in the sandbox": piped.text.split()[0],
        "the Workspace API": sha256(ws.read(path)),
        "a second sandbox": sha256(in_second),
        "the bucket": sha256(wait_until(lambda: server.backend.read_object(key), "the mirror")),
    }
    assert hashes == dict.fromkeys(hashes, sha256(png))

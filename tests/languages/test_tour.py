"""One scenario, which is each language's example."""

import hashlib
import re
import subprocess

import pytest

from tests.languages.programs import TOURS

LINE = "seq 2; until [ -e cut ]; do sleep .05; done; seq 3 5; echo once >> runs; exit 7"


@pytest.mark.parametrize("language", TOURS)
def test_the_tour_across_a_dropped_connection(language, server, relay, client, ws, large_file):
    env = server.client_env | {"MOORAGE_ADDRESS": relay.address, "LC_ALL": "C.UTF-8"}
    command = [*TOURS[language], ws.name, large_file, LINE]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as tour:
        try:
            before = [tour.stdout.readline() for _ in range(4)]
            relay.cut()
            ws.write("cut", b"")
            *after, refusal, released = tour.stdout.read().splitlines()
            assert tour.wait() == 0
        finally:
            tour.kill()

    content = large_file.read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    assert before == ["delivered 9000000 bytes\n", f"sha256 {digest}\n", "1\n", "2\n"]
    assert after == ["3", "4", "5", "exit 7"]
    assert re.fullmatch("exit 1: truncate: .*: Read-only file system", refusal)
    assert released == "after the release: LEASE_ENDED"
    [attachment] = ws.attachments()
    assert ws.read(attachment.working_path) == content
    assert ws.read("runs") == b"once\n"
    [box] = client.sandboxes(workspace=ws.name, include_released=True)
    assert (box.lease.state, box.lease.holds_capacity) == ("released", False)

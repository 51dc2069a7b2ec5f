# ruff: noqa: E402
"""Time a new sandbox's first command, on a cold pod and on a warm one.

Usage, with a cluster in KUBECONFIG: python -m tests.kubernetes.start_time
"""

from tests.support.environment import isolate

isolate()

import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

from tests.kubernetes.cluster import Release
from tests.support.backend import Backend
from tests.support.server import Server
from tests.support.services import Postgres, SeaweedFS
from tests.support.waiting import wait_until

ROUNDS = 15


def first_command(client, **options):
    wait_until(lambda: client.budget().warm_machines == 1, "the pool to fill")
    time.sleep(2)  # The last pod's end is not this one's start.
    ws = client.workspace(os.urandom(6).hex())
    began = time.monotonic()
    with ws.sandbox(**options) as box:
        assert box.run("true").exit_code == 0
        return time.monotonic() - began


def main():
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        release = stack.enter_context(Release(home))
        stack.callback((s3 := SeaweedFS()).stop)
        stack.callback((postgres := Postgres()).stop)
        backend, env = Backend.cloud(s3, postgres, release), {"AWS_ENDPOINT_URL": s3.endpoint}
        stack.callback((server := Server(backend, home, env=env, warm_pools=[{"count": 1}])).stop)
        client = stack.enter_context(server.client())
        # No pool has the other size.
        rounds = [(first_command(client, memory_mb=1000), first_command(client)) for _ in range(ROUNDS)]
    for kind, times in zip(("cold", "warm"), zip(*rounds, strict=True), strict=True):
        print(f"{kind}: median {statistics.median(times):.3f} s, from {min(times):.3f} to {max(times):.3f}")


if __name__ == "__main__":
    main()

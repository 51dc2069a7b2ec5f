"""States that a pod passes through too quickly for a cluster's tests to be sure of meeting them."""

import pytest

from moorage_server.providers.kubernetes import status

GOING = {"name": "pod", "deletionTimestamp": "2026-01-01T00:00:00Z"}
KILLED = {"name": "prepare", "state": {"terminated": {"exitCode": 137, "reason": "Error"}}}


@pytest.mark.parametrize(
    "pod",
    [
        None,
        {"metadata": GOING, "status": {"phase": "Pending"}},
        {"metadata": GOING, "status": {"phase": "Failed", "initContainerStatuses": [KILLED]}},
    ],
    ids=["gone", "unscheduled", "killed"],
)
def test_every_stage_of_a_deletion_gives_the_same_failure(pod):
    assert "was deleted as it started" in str(status.start_failure(pod))

"""Sandboxes by name and by label."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import moorage


def test_twenty_creates_with_one_name_make_one_sandbox(ws, name):
    with ThreadPoolExecutor(20) as threads:
        boxes = list(threads.map(lambda _: ws.sandbox(name), range(20)))
    assert len({box.id for box in boxes}) == 1
    assert sorted(box.outcome for box in boxes) == ["provisioned"] + ["reused"] * 19
    boxes[0].stop()
    with ws.sandbox(name) as successor:
        assert successor.id != boxes[0].id


def test_a_name_never_gives_a_sandbox_with_other_rules(ws, name):
    with ws.sandbox(name), pytest.raises(moorage.AlreadyExistsError, match="differs in rules"):
        ws.sandbox(name, read_only=["/ref/**"])


def test_sandboxes_are_listed_by_label(client, ws, name):
    with (
        ws.sandbox(labels={"example.org/run": name, "role": "it's 100%"}) as first,
        ws.sandbox(labels={"example.org/run": name}) as second,
    ):
        assert [found.id for found in client.sandboxes(labels={"example.org/run": name})] == [
            first.id,
            second.id,
        ]
        assert [found.id for found in client.sandboxes(workspace=name, labels={"role": "it's 100%"})] == [
            first.id
        ]
    assert client.sandboxes(workspace=name) == []


def test_an_unknown_template_is_named(ws):
    with pytest.raises(moorage.NotFoundError, match="no template 'absent'"):
        ws.sandbox(template="absent")

"""A host's seams, which a test's server loads by name. They write down what they are given."""

import dataclasses
import hashlib
import json
import os
from pathlib import Path


def _write_down(seam, **what):
    with Path(os.environ["HOST_LOG"]).open("a") as log:
        print(json.dumps({"seam": seam, **what}, default=dataclasses.asdict), file=log)


async def record_usage(work, usage, cursor):
    _write_down("record_usage", work=work, usage=usage, cursor=cursor)


async def register_artifact(work, file, cursor):
    _write_down("register_artifact", path=file.path)


async def request_headers(work):
    return {"X-Conversation": work.conversation_id}


async def label_sandbox(work):
    return {"team": work.tenant}


_failed = set()


async def receive_file(work, file, content):
    if file.path not in _failed:
        _failed.add(file.path)
        raise ConnectionError("the host is down for a moment")
    data = b"".join([chunk async for chunk in content])
    assert hashlib.sha256(data).hexdigest() == file.sha256
    _write_down("receive_file", path=file.path, text=data.decode())

import contextlib
import functools
import os
import stat
from types import SimpleNamespace

import grpc
import pytest

from moorage import Batch, MoorageError
from moorage.v1.workspace_pb2_grpc import WorkspaceServiceStub

embedded_only = pytest.mark.parametrize("server", ["embedded"], indirect=True)
"""For what does not depend on the store or the database."""


@contextlib.contextmanager
def plain_stub(server):
    """The generated stub on a channel with default options, as any other language has it."""
    metadata = [("authorization", f"Bearer {server.token}")]
    with grpc.insecure_channel(server.address) as channel:
        calls = vars(WorkspaceServiceStub(channel))
        yield SimpleNamespace(
            **{name: functools.partial(call, metadata=metadata) for name, call in calls.items()}
        )


@contextlib.contextmanager
def refused(reason, match=None):
    with pytest.raises(MoorageError, match=match) as caught:
        yield
    assert caught.value.reason == reason, caught.value


@contextlib.contextmanager
def status(code):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value


def fill(ws, files):
    batch = Batch()
    for path, data in files.items():
        batch.write(path, data)
    return ws.commit(batch)


def paths(entries):
    return [entry.path for entry in entries]


def local_tree(root, *, times=False):
    """What a directory holds: by path, the mode and the content or target."""
    tree = {}
    for directory, folders, files in os.walk(root):
        for name in folders + files:
            path = os.path.join(directory, name)
            info = os.lstat(path)
            if stat.S_ISREG(info.st_mode):
                with open(path, "rb") as file:
                    content = file.read()
            else:
                content = os.readlink(path) if stat.S_ISLNK(info.st_mode) else None
            seconds = info.st_mtime_ns // 10**9 if times and not stat.S_ISLNK(info.st_mode) else None
            tree[os.path.relpath(path, root)] = (stat.filemode(info.st_mode), content, seconds)
    return tree

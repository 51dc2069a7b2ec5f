"""Random API calls, commands, restores and forks, beside eager collection, with a plain directory as the model."""

import contextlib
import functools
import hashlib
import itertools
import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from moorage import Batch, MoorageError, OutOfRangeError
from tests.files.helpers import local_tree
from tests.support.waiting import wait_until

# Few names, so that operations collide. No link's target has `..` or starts at the root, so none leads outside.
PATHS = st.sampled_from(["a", "b", "a/a", "a/b", "b/a", "a/b/c", "a.b"])
DATA = st.sampled_from([b"", b"one", b"two\r\n", bytes(range(256)) * 5000])
MODES = st.sampled_from([0o700, 0o750, 0o755])
LINES = st.sampled_from(
    [
        "echo text > {0}",
        "echo more >> {0}",
        "mkdir -p {0}",
        "mkdir -p {0} && echo in > {1}",
        "rm -rf {0}",
        "rm -rf {0} && mkdir {0} && touch {0}/c",
        "rm -rf {0} && echo file > {0}",
        "mv -T {0} {1}",
        "cp -RT {0} copy && rm -rf {1} && mv -T copy {1}",
        "ln -sT {0} {1}",
        "chmod 700 {0}",
    ]
)
numbers = itertools.count()


def digest(tree):
    return {
        path: (mode, hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else content)
        for path, (mode, content, _) in tree.items()
    }


def landing(path, *, follow):
    """Where the API puts something: through the symlinks above it, and under directories that it makes."""
    with contextlib.suppress(FileNotFoundError):
        (path if follow else path.parent).stat()  # fails on a loop, or on a file above
    path = Path(os.path.realpath(path) if follow else Path(os.path.realpath(path.parent), path.name))
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def remove(path):
    shutil.rmtree(path) if stat.S_ISDIR(path.lstat().st_mode) else path.unlink()


class Workspaces(RuleBasedStateMachine):
    def __init__(self, client, scratch):
        super().__init__()
        self.client, self.scratch = client, scratch
        self.ws = client.workspace(f"w{next(numbers)}")
        self.model = self.new_directory()
        self.model.mkdir()
        self.snapshots = []
        self.others = []
        self.box = None

    def new_directory(self):
        return self.scratch / str(next(numbers))

    def copy_of(self, directory):
        return shutil.copytree(directory, self.new_directory(), symlinks=True)

    def both(self, on_workspace, on_model):
        """They fail together, and then nothing has changed."""
        draft = self.copy_of(self.model)
        try:
            on_model(draft)
        except OSError:
            try:
                on_workspace()
            except MoorageError as error:
                assert isinstance(error, OSError) or error.reason == "INVALID_PATH", error
                return
            raise AssertionError("the workspace did what a directory refuses") from None
        on_workspace()
        self.model = draft

    def check(self, ws, model, revision=None):
        ws.download("", actual := self.new_directory(), revision=revision)
        assert digest(local_tree(actual)) == digest(local_tree(model))

    def stop_sandbox(self):
        if self.box:
            self.box.stop()
        self.box = None

    @initialize(data=DATA)
    def populate(self, data):
        self.write("a/a", data)
        self.snapshot()

    @rule(path=PATHS, data=DATA)
    def write(self, path, data):
        self.both(
            lambda: self.ws.write(path, data),
            lambda root: landing(root / path, follow=True).write_bytes(data),
        )

    @rule(path=PATHS)
    def mkdir(self, path):
        self.both(
            lambda: self.ws.mkdir(path), lambda root: landing(root / path, follow=False).mkdir(exist_ok=True)
        )

    @rule(path=PATHS, target_path=PATHS)
    def symlink(self, path, target_path):
        self.both(
            lambda: self.ws.symlink(path, target_path),
            lambda root: landing(root / path, follow=False).symlink_to(target_path),
        )

    @rule(path=PATHS, mode=MODES)
    def chmod(self, path, mode):
        self.both(lambda: self.ws.chmod(path, mode), lambda root: (root / path).chmod(mode))

    @rule(source=PATHS, destination=PATHS)
    def move(self, source, destination):
        def rename(root):
            (root / source).lstat()
            (root / source).rename(landing(root / destination, follow=False))

        self.both(lambda: self.ws.move(source, destination), rename)

    @rule(gone=PATHS, path=PATHS, data=DATA)
    def delete_and_write_together(self, gone, path, data):
        def both_steps(root):
            remove(root / gone)
            landing(root / path, follow=True).write_bytes(data)

        self.both(lambda: self.ws.commit(Batch().delete(gone, recursive=True).write(path, data)), both_steps)

    @rule(steps=st.lists(st.tuples(LINES, PATHS, PATHS), min_size=1, max_size=3), fresh=st.booleans())
    def command(self, steps, fresh):
        if fresh:
            self.stop_sandbox()
        self.box = self.box or self.ws.sandbox()
        line = "; ".join(["umask 022", *(line.format(*paths) for line, *paths in steps)])
        line += r"; find . -mindepth 1 \( -printf '%p %y %m %l\n' -type f -exec cksum {} + \) | LC_ALL=C sort"
        expected = subprocess.run(["sh", "-c", line], cwd=self.model, capture_output=True, check=True)
        assert self.box.run(line).stdout == expected.stdout

    @rule()
    def snapshot(self):
        self.snapshots.append((self.ws.snapshot(f"s{next(numbers)}").name, self.copy_of(self.model)))

    @precondition(lambda self: self.snapshots)
    @rule(which=st.integers(0, 9))
    def restore(self, which):
        name, model = self.snapshots[which % len(self.snapshots)]
        self.ws.restore(name)
        self.model = self.copy_of(model)

    @rule(delete_parent=st.booleans())
    def fork(self, delete_parent):
        parent, self.ws = self.ws, self.ws.fork(f"w{next(numbers)}")
        self.stop_sandbox()
        self.snapshots = []
        if delete_parent:
            self.client.delete_workspace(parent.name)
        else:
            self.others.append((parent, self.copy_of(self.model)))

    @rule()
    def let_history_expire(self):
        self.stop_sandbox()
        wait_until(lambda: (info := self.ws.info()).oldest_revision == info.revision)

    @invariant()
    def the_workspace_is_the_model(self):
        self.check(self.ws, self.model)

    def teardown(self):
        self.stop_sandbox()
        for name, model in self.snapshots:
            self.check(self.ws, model, name)
        for ws, model in [*self.others, (self.ws, self.model)]:
            self.check(ws, model)
            self.client.delete_workspace(ws.name)


def test_a_workspace_behaves_as_a_directory(start_server, backend, tmp_path, request):
    request.addfinalizer(functools.partial(os.umask, os.umask(0o022)))
    server = start_server(retention_seconds=0, collection_interval_seconds=0.3, collection_grace_seconds=0.2)
    with server.client() as client:
        run_state_machine_as_test(
            lambda: Workspaces(client, tmp_path),
            settings=settings(
                max_examples=int(os.environ.get("STATE_MACHINE_EXAMPLES", 3 if backend.s3 else 5)),
                stateful_step_count=20,
                suppress_health_check=list(HealthCheck),
                phases=[Phase.generate],  # shrinking against a server would outlast the test's time limit
            ),
        )

        ws = client.workspace("expiring")
        for data in (b"1", b"2", b"3"):
            ws.write("f", data)
        wait_until(lambda: ws.info().oldest_revision == 3)
        with pytest.raises(OutOfRangeError):
            next(ws.watch(1))
        client.delete_workspace(ws.name)
    wait_until(
        lambda: not [key for key in backend.objects() if "/.packs/" in key], "all content to be collected"
    )

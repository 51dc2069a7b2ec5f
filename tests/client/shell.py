"""The `moorage` command, run as a user runs it."""

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.backend import Backend
from tests.support.machines import stop_machines
from tests.support.waiting import wait_until

BIN = Path(sys.executable).parent


class Cli(contextlib.ExitStack):
    def __init__(self, env, cwd, program=BIN / "moorage"):
        super().__init__()
        self.env = env | {"PATH": f"{program.parent}:{env['PATH']}"}
        self.cwd = cwd
        self._program = program

    def __call__(self, *arguments, status=0, **options):
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(
            [self._program, *arguments], env=self.env, cwd=self.cwd, capture_output=True, **options
        )
        assert done.returncode == status, done.stderr.decode()
        assert b"Traceback" not in done.stderr, done.stderr.decode()
        return done

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def start(self, *arguments):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen([self._program, *arguments], env=self.env, cwd=self.cwd, **pipes)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def script(self, text):
        return subprocess.run(
            ["bash", "-euo", "pipefail", "-c", text],
            env=self.env,
            cwd=self.cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )


def server_pid(home):
    """The process id of a home's background server, or None if none holds the lock."""
    with contextlib.suppress(FileNotFoundError), Path(home, "server.lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(lock.read())
    return None


def stop_server(home, number=signal.SIGTERM):
    if pid := server_pid(home):
        os.kill(pid, number)
        wait_until(lambda: server_pid(home) != pid, "the background server to exit")


@contextlib.contextmanager
def embedded_home(home):
    """The environment of a user with no server, whose background server is stopped afterwards."""
    try:
        yield os.environ | {"MOORAGE_HOME": str(home)}
    finally:
        stop_server(home)
        if (home / "moorage.db").exists():
            stop_machines(Backend.embedded(home))

"""One run: start the clients, strike, heal, and gather what is left."""

import contextlib
import http.server
import os
import random
import secrets
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import moorage
from tests.faults.delegating import Delegating, respond
from tests.faults.history import History
from tests.faults.workload import WORKSPACE, WRITERS_SCALE, Workload
from tests.runner.scripted_model import ScriptedModel
from tests.support import writers
from tests.support.machines import cgroups_of_used_spares, open_provider
from tests.support.templates import live_workspaces

SETTLING_SECONDS = 120
SETTINGS = {
    "default_memory_mb": 256,
    "claim_seconds": 1.5,
    "store_timeout_seconds": 5,
    "commit_interval_seconds": 0.5,
    "cleanup_interval_seconds": 1,
    "usage_interval_seconds": 1,
    "lease_grace_seconds": 3,
    "collection_interval_seconds": 10,
}
# Every machine starts from a base, and the cache has room for only a few.
WITH_BASES = {"min_base_mb": 0, "image_cache_mb": 2}


class Trial(contextlib.ExitStack):
    def __init__(self, backend, seed, room=4, *, turns=False):
        super().__init__()
        self.history = History(room)
        self.provider_call = self.enter_context(open_provider(backend))
        self.settings = SETTINGS | {
            "budget_memory_mb": room * 256,
            "upstreams": {"witness": {"url": self._start_witness(), "credential": "none"}},
        }
        self._backend = backend
        self._seed = seed
        self._lingerer = f"lingerer-{secrets.token_hex(6)}"
        self._script = self._start_model() if turns else None

    def _start_model(self):
        model = self.enter_context(ScriptedModel())
        self.settings["models"] = {"scripted": model.settings()}
        script = model.script()
        script.screen = respond
        return script

    def _start_witness(self):
        sightings = self.history.sightings

        class Witness(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                _, exec_id, mark = self.path.split("/")
                sightings[exec_id].add(mark.encode())

        witness = self.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Witness))
        threading.Thread(target=witness.serve_forever).start()
        self.callback(witness.shutdown)
        return f"http://127.0.0.1:{witness.server_port}"

    @contextlib.contextmanager
    def clients_at_work(self, servers, *, commands=True, forks=False):
        stopping = threading.Event()
        with contextlib.ExitStack() as stack:

            def connect(server, timeout):
                client = moorage.Client(server.address, token=server.token, timeout=timeout, retry_seconds=0)
                return stack.enter_context(client)

            hasty, patient = ([connect(server, timeout) for server in servers] for timeout in (4, 60))
            workload = Workload(hasty, patient, self.history, stopping, self._lingerer)
            roles = [workload.write] * 2 + [workload.run_commands] * 4 + [workload.run_writers]
            roles = (roles if commands else []) + ([workload.fork_and_merge] if forks else [])
            if self._script:
                roles.append(Delegating(workload, self.history, self._script.instructions).run_turns)
            threads = stack.enter_context(ThreadPoolExecutor(len(roles) + 1))
            stack.callback(stopping.set)
            working = [
                threads.submit(role, random.Random(f"{self._seed}/{n}"), n) for n, role in enumerate(roles)
            ]
            working.append(threads.submit(self._look_at_host, servers[0].home, stopping))
            yield workload
        for work in working:
            work.result()

    def _machines(self):
        """Less the one that a server starts, for a moment, to see that it can."""
        listed = self.provider_call(lambda provider: provider.list())
        return {machine for machine in listed if not machine.startswith("probe")}

    def _look_at_host(self, home, stopping):
        history = self.history
        while not stopping.wait(0.05):
            history.machines.append(self._machines())
            with contextlib.suppress(FileNotFoundError):
                held = {
                    name
                    for name in os.listdir(home / "images")
                    if name.startswith("files-") and "." not in name
                }
                history.evicted |= history.bases - held
                history.bases |= held

    def gather(self, server, patience=60):
        """Nobody renews or releases from here on: every lease must end by itself."""
        history = self.history
        with server.client() as client:
            for conversation in list(client.conversations()):  # its sandbox ends only with it
                with contextlib.suppress(moorage.NotFoundError):
                    client.conversation(conversation.id).delete()
            deadline = time.monotonic() + SETTLING_SECONDS
            while client.leases() and time.monotonic() < deadline:
                time.sleep(0.2)
            deadline = time.monotonic() + patience
            while (left := list(self._leftovers(client, server.home))) and time.monotonic() < deadline:
                time.sleep(0.2)
            history.leftovers = left
            history.usage = [each for each in client.admin.usage_records() if each.kind == "machine"]
            ws = client.workspace(WORKSPACE)
            files = [entry.path for entry in ws.list(recursive=True) if entry.sha256]
            history.files = {path: ws.read(path) for path in files}
            history.commits = [
                (rev.number, rev.created) for rev in ws.log(limit=None) if not rev.sandbox_id and rev.number
            ]
            for run in history.runs:
                self._gather_run(client, run)
            for name in history.merges:
                merged = client.workspace(name)
                history.merged_logs[name] = merged.read("log"), len(list(merged.log("log", limit=None)))
            for name, writer in history.writers.items():
                history.writers_revisions += self._check_revisions(client.workspace(name), writer)
        return history

    def _check_revisions(self, ws, writer):
        for revision in ws.log("data", limit=None):
            with tempfile.TemporaryDirectory() as copy:
                ws.download("", copy, revision=revision.number)
                fault = writers.fault_in(writer, Path(copy, "data"), scale=WRITERS_SCALE)
            yield writer, f"{ws.name}@{revision.number}", fault

    def _gather_run(self, client, run):
        marks = self.history.sightings[run.exec_id]
        marks.update(self.history.files.get(f"runs/{run.exec_id}", b"").split())
        try:
            run.result = client.sandbox(run.sandbox_id).exec(run.exec_id).wait(timeout=0)
        except moorage.NotFoundError:
            return  # it was never accepted
        except moorage.ExecError as error:
            run.result = error.result
        except moorage.DeadlineExceededError:
            self.history.leftovers.append(f"exec {run.exec_id} never finished")
            return
        marks.update(run.result.stdout.split()[:1])

    def _leftovers(self, client, home):
        yield from (f"lease {lease.id} is {lease.state}" for lease in client.leases())
        if (held := client.budget().held).memory_mb:
            yield f"{held} is still held"
        yield from (f"machine {machine}" for machine in self._machines())
        seen = set().union(*self.history.machines)
        yield from (f"cgroup {path}" for path in self.provider_call(cgroups_of_used_spares))
        for directory, names, _ in os.walk("/sys/fs/cgroup"):
            yield from (f"cgroup {directory}/{name}" for name in names if name[-22:] in seen)
        for command_line in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if command_line.read_bytes().startswith(self._lingerer.encode()):
                    yield f"process {command_line.parent.name}"
        yield from (
            f"workspace {name}"
            for name in live_workspaces(self._backend)
            if "ckpt-" in name or "conv-" in name
        )
        yield from (f"a hold on base {user.parents[1].name}" for user in home.glob("images/*/users/*"))
        yield from (f"upload {key}" for key in self._backend.open_uploads())

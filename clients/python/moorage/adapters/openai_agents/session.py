"""A session: a sandbox on a workspace, from its start to its shutdown."""

from pathlib import Path
from typing import Literal

from agents.sandbox.errors import ExecTimeoutError, ExecTransportError
from agents.sandbox.session.pty_types import (
    PtyExecUpdate,
    clamp_pty_yield_time_ms,
    resolve_pty_write_yield_time_ms,
)
from agents.sandbox.session.sandbox_session_state import SandboxSessionState
from agents.sandbox.types import ExecResult, ExposedPortEndpoint

from moorage.adapters._commands import run_attended
from moorage.adapters.openai_agents.files import AnyUser, SessionFiles, check_user
from moorage.adapters.openai_agents.processes import Processes
from moorage.aio.client import AsyncClient
from moorage.aio.forward import AsyncForward
from moorage.aio.sandbox import AsyncSandbox
from moorage.aio.sandbox_files import AsyncSandboxFiles
from moorage.errors import FailedPreconditionError, MoorageError, NotFoundError
from moorage.leases import LeaseState
from moorage.options import SandboxOptions

_TERMINAL_SIZE = (24, 80)


class MoorageSandboxSessionState(SandboxSessionState):
    type: Literal["moorage"] = "moorage"
    workspace: str


class MoorageSandboxSession(SessionFiles):
    state: MoorageSandboxSessionState

    def __init__(
        self, client: AsyncClient, state: MoorageSandboxSessionState, options: SandboxOptions
    ) -> None:
        self.state = state
        self._client = client
        self._options = options
        self._started: tuple[AsyncSandbox, AsyncSandboxFiles] | None = None
        self._processes = Processes()
        self._forwards: dict[int, AsyncForward] = {}

    @property
    def _box(self) -> AsyncSandbox:
        return self._handles()[0]

    @property
    def _files(self) -> AsyncSandboxFiles:
        return self._handles()[1]

    def _handles(self) -> tuple[AsyncSandbox, AsyncSandboxFiles]:
        if self._started is None:
            raise FailedPreconditionError("SESSION_NOT_STARTED", "the session is not running: start it first")
        return self._started

    async def _ensure_backend_started(self) -> None:
        workspace = await self._client.workspace(self.state.workspace, create=False)
        try:
            await workspace.info()
        except NotFoundError:
            self.state.workspace_root_ready = False
            await self._client.workspace(workspace.name)
        self._set_start_state_preserved(self.state.workspace_root_ready)
        if self._started:
            await self._box.lease.stop_renewing()
        # By this name a resumed session finds its sandbox, if that still runs.
        box = await workspace.sandbox(f"openai-agents-{self.state.session_id.hex}", **self._options)
        self._started = box, AsyncSandboxFiles(box)

    async def _after_start_failed(self) -> None:
        if self._started:
            box, self._started = self._box, None
            await box.lease.give_up()

    async def _can_skip_snapshot_restore_on_resume(self, *, is_running: bool) -> bool:
        """A workspace that is still there is never older than a snapshot of it."""
        return True

    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        return False

    async def _before_stop(self) -> None:
        await super()._before_stop()
        if await self.running():
            await self._box.sync()

    async def _shutdown_backend(self) -> None:
        while self._forwards:
            await self._forwards.popitem()[1].close()
        if self._started:
            await self._box.stop()
            self._started = None

    async def running(self) -> bool:
        return self._started is not None and (await self._box.lease.info()).state != LeaseState.RELEASED

    def _prepare_exec_command(
        self, *command: str | Path, shell: bool | list[str], user: AnyUser
    ) -> list[str]:
        check_user(user)
        return super()._prepare_exec_command(*command, shell=shell, user=None)

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        env = await self.state.manifest.environment.resolve()
        try:
            result = await run_attended(self._box, command, env=env, timeout=timeout)
        except MoorageError as error:
            raise ExecTransportError(command=command, cause=error, message=error.message) from error
        if result.timed_out:
            raise ExecTimeoutError(command=command, timeout_s=timeout)
        if result.output_dropped:
            message = f"the command wrote {result.output_size} bytes, which is more than the server keeps"
            raise ExecTransportError(command=command, message=message)
        assert result.exit_code is not None
        return ExecResult(stdout=result.stdout, stderr=result.stderr, exit_code=result.exit_code)

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: AnyUser = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        argv = self._prepare_exec_command(*command, shell=shell, user=user)
        env = await self.state.manifest.environment.resolve()
        wait_ms = clamp_pty_yield_time_ms(10_000 if yield_time_s is None else int(yield_time_s * 1000))
        try:
            terminal = _TERMINAL_SIZE if tty else None
            started = await self._box.start(argv, env=env, timeout=timeout, terminal=terminal)
            return await self._processes.adopt(started, wait_ms / 1000, max_output_tokens)
        except MoorageError as error:
            raise ExecTransportError(command=command, cause=error, message=error.message) from error

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        asked_ms = int((yield_time_s or 0) * 1000)
        wait_ms = resolve_pty_write_yield_time_ms(yield_time_ms=asked_ms, input_empty=not chars)
        return await self._processes.write(session_id, chars, wait_ms / 1000, max_output_tokens)

    async def pty_terminate_all(self) -> None:
        await self._processes.cancel_all()

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        if port not in self._forwards:
            self._forwards[port] = await self._box.forward(port)
        return ExposedPortEndpoint("127.0.0.1", self._forwards[port].port)

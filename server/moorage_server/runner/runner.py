"""Puts the runner's parts together."""

import asyncio
import time
from typing import Any

from moorage_server.clock import Clock
from moorage_server.db.database import Database
from moorage_server.lease.leases import Leases
from moorage_server.runner.attachments.delivery import Deliveries
from moorage_server.runner.attachments.native import NativeCheck
from moorage_server.runner.call_driver import CallDriver
from moorage_server.runner.calls import Calls
from moorage_server.runner.conversations import Conversations
from moorage_server.runner.deletion import Deletions
from moorage_server.runner.jobs import JobKind, Jobs
from moorage_server.runner.settings import RunnerSettings
from moorage_server.runner.tools.base import Tool
from moorage_server.runner.tools.commands import CommandTools
from moorage_server.runner.tools.files import FileTools
from moorage_server.runner.tools.outputs import OutputTools
from moorage_server.runner.tools.reading import ReadingTools
from moorage_server.runner.tools.registry import Registry
from moorage_server.runner.tools.scripts import ScriptTools
from moorage_server.runner.tools.searching import SearchingTools
from moorage_server.sandbox.execs import Execs
from moorage_server.sandbox.output import Outputs
from moorage_server.workspace.content.tools import ContentTools
from moorage_server.workspace.workspaces import Workspaces


class Runner:
    def __init__(
        self,
        database: Database,
        workspaces: Workspaces,
        leases: Leases,
        execs: Execs,
        outputs: Outputs,
        settings: RunnerSettings,
        *,
        content: ContentTools,
        replica_id: str,
        clock: Clock = time.time,
    ) -> None:
        characters = settings.tool_result_characters
        tools: list[Tool[Any]] = [
            *ReadingTools(content.pdfs, characters).tools,
            *FileTools(content.editor).tools,
            *SearchingTools(content.searcher).tools,
            *CommandTools(leases, execs, outputs, settings).tools,
            *OutputTools(database, characters).tools,
        ]
        self.settings = settings
        self.workspaces = workspaces
        self.registry = Registry([*tools, *ScriptTools(tools, settings).tools])
        self.conversations = Conversations(database, workspaces, leases, self.registry, settings, clock)
        self.deliveries = Deliveries(database, NativeCheck(content.pdfs), settings, clock)
        self.calls = Calls(database, characters, clock)
        self.deletions = Deletions(
            database, workspaces, leases, self.conversations, settings.conversation_retention_seconds, clock
        )
        call_driver = CallDriver(
            database, workspaces, self.conversations, self.calls, self.registry, characters, clock
        )
        handlers = {JobKind.CALL: call_driver.drive, JobKind.DELETION: self.deletions.drive}
        self._jobs = Jobs(database, replica_id, handlers, clock)

    @property
    def quiet_seconds(self) -> float:
        """How long this replica has had no job."""
        return self._jobs.quiet_seconds

    async def run(self) -> None:
        """Drive the jobs and apply retention, until cancelled. The replica must have joined."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._jobs.run())
            tasks.create_task(self.deletions.run())

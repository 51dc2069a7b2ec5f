"""The job that runs one tool call and stores its result."""

import asyncio
import logging

from sqlmodel import Session

from moorage_server.clock import Clock
from moorage_server.db.database import Database
from moorage_server.db.tables.runner import CallOutputRow, CallReadsRow, CallRow, CallState, ConversationRow
from moorage_server.errors import Failure, InvalidArgument
from moorage_server.identity import new_id
from moorage_server.runner import calls
from moorage_server.runner.calls import Calls
from moorage_server.runner.conversations import Conversations
from moorage_server.runner.jobs import Claim, Superseded
from moorage_server.runner.results import Result, cut, whole_text
from moorage_server.runner.spec import Conversation
from moorage_server.runner.tools.base import Invocation, Reads, is_outage
from moorage_server.runner.tools.registry import Registry
from moorage_server.runner.transcript import lock_claimed
from moorage_server.workspace.model import Author
from moorage_server.workspace.workspaces import Workspaces

log = logging.getLogger(__name__)


class CallDriver:
    def __init__(
        self,
        database: Database,
        workspaces: Workspaces,
        conversations: Conversations,
        calls: Calls,
        registry: Registry,
        result_characters: int,
        clock: Clock,
    ) -> None:
        self._database = database
        self._workspaces = workspaces
        self._conversations = conversations
        self._calls = calls
        self._registry = registry
        self._result_characters = result_characters
        self._clock = clock

    async def drive(self, claim: Claim) -> None:
        key = tuple(claim.target.split("/", 1))
        row, call = await self._database.read(
            lambda session: (session.get(ConversationRow, key[0]), session.get(CallRow, key))
        )
        if row is None or row.deleted or call is None or call.state != CallState.RUNNING:
            return
        reads = Reads()
        result = await self._outcome(claim, self._conversations.of(row), call, reads)
        shown, whole = await asyncio.to_thread(cut, result, call.id, self._result_characters)

        def finish(session: Session) -> None:
            conversation = lock_claimed(session, row.id, claim)
            calls.finish_call(
                session, conversation, session.get_one(CallRow, key), shown, whole, self._clock()
            )
            if reads.files or reads.incomplete:
                files = [(path.hex(), revision) for path, revision in reads.files.items()]
                session.add(
                    CallReadsRow(
                        conversation_id=row.id, number=call.number, files=files, incomplete=reads.incomplete
                    )
                )

        await self._database.write(finish)

    async def _outcome(self, claim: Claim, conversation: Conversation, call: CallRow, reads: Reads) -> Result:
        try:
            if any(tool.name == call.name for tool in conversation.spec.host_tools):
                raise InvalidArgument(
                    "INVALID_ARGUMENTS", f"the arguments of {call.name} must be a JSON object"
                )
            tool = self._registry.find(conversation.spec, call.name)
            arguments = tool.parse(call.arguments)
            return await tool.run(await self._invocation(claim, conversation, call, reads), arguments)
        except Superseded:
            raise
        except Failure as error:
            if is_outage(error):
                raise
            return Result.error(error.reason, f"Error: {error.message.rstrip('.')}.")
        except Exception:
            incident = new_id("incident")
            log.exception("the tool %s failed (%s)", call.name, incident)
            return Result.error("INTERNAL", f"Error: the tool failed; the server's log has {incident}.")

    async def _invocation(
        self, claim: Claim, conversation: Conversation, call: CallRow, reads: Reads
    ) -> Invocation:
        async def bind_sandbox(sandbox_id: str) -> None:
            def bind(session: Session) -> None:
                lock_claimed(session, conversation.id, claim)
                session.get_one(CallRow, (conversation.id, call.id)).sandbox_id = sandbox_id

            await self._database.write(bind)

        async def ask_host(index: int, name: str, arguments: str) -> Result:
            inner_id = calls.inner_call_id(call, index)
            calls.check_arguments(arguments)

            def ask(session: Session) -> CallRow:
                row = lock_claimed(session, conversation.id, claim)
                return calls.open_call(session, row, inner_id, name, arguments, call.turn_id, self._clock())

            def answer(session: Session) -> Result:
                result = Result.from_json(calls.find_call(session, conversation.id, inner_id).result or {})
                kept = session.get(CallOutputRow, (conversation.id, inner_id))
                return Result(whole_text(kept.data), result.is_error) if kept else result

            await self._calls.wait(await self._database.write(ask))
            return await self._database.read(answer)

        author = Author(conversation.row.principal, conversation_id=conversation.id, call_id=call.id)
        workspace = await self._workspaces.by_id(conversation.row.workspace_id)
        workspace = workspace.bound(author=author, rules=conversation.spec.sandbox.rules)
        request_id = f"{conversation.id}/{call.number}"
        return Invocation(conversation, call, workspace, request_id, bind_sandbox, ask_host, reads)

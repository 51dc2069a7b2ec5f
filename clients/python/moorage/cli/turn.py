"""`moorage turn`."""

import contextlib
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from moorage.cli.common import connect, escape, json_option, print_json, progress, warn
from moorage.errors import MoorageError

if TYPE_CHECKING:
    from moorage.sync.conversation import Conversation
    from moorage.sync.turn import Turn
    from moorage.turns import Event

_FAILED, _NEEDS_SOMEONE = 1, 3
_SHOWN_CHARACTERS = 160
_MADE_WITH = (
    "workspace",
    "model",
    "instructions",
    "tools",
    "template",
    "read_only",
    "write_prefix",
    "allow_hosts",
)

attachment_option = click.option(
    "--attachment",
    "-a",
    "attachments",
    multiple=True,
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file for the agent. May be repeated.",
)


@click.command()
@click.argument("text", nargs=-1)
@attachment_option
@click.option("--conversation", "-c", metavar="ID", help="Go on with it. Without TEXT, show its last turn.")
@click.option("--workspace", "-w", metavar="NAME", help="The agent's files. [default: default]")
@click.option("--model", "-m", metavar="NAME", help="One that the operator named, or PROVIDER:MODEL.")
@click.option("--instructions", metavar="TEXT", help="Added to the system prompt.")
@click.option("--tool", "tools", metavar="NAME", multiple=True, help="Allow only these. May be repeated.")
@click.option("--template", metavar="NAME", help="A root filesystem that the operator named.")
@click.option("--read-only", metavar="'/DIR/**'", multiple=True, help="A subtree that it cannot change.")
@click.option("--write-prefix", metavar="DIR", help="The only directory that it can change.")
@click.option("--allow-host", "allow_hosts", metavar="HOST", multiple=True, help="A host that it may reach.")
@click.option("--max-rounds", type=click.IntRange(1, 2**31 - 1), metavar="N", help="Responses in a turn.")
@json_option
def turn(text: tuple[str, ...], attachments: tuple[Path, ...], as_json: bool, **flags: Any) -> None:
    """Give TEXT to an agent, and show its work. Without TEXT, chat on a terminal, or read stdin.

    The answer goes to stdout and the rest to stderr. In a chat, `/attach FILE...` adds files to the next
    message, Ctrl-C stops a turn and Ctrl-D leaves. A turn that fails exits with 1, and one that waits for
    someone with 3.

    \b
    Examples:
      moorage turn -m anthropic:claude-sonnet-4-5 -a sales.csv 'Which region grew most?'
      moorage turn -m openai:gpt-5 -w site
      moorage turn -c conv-5d41402abc4b2a76b971 'And the year before?'
    """
    options = {name: flags[name] for name in _MADE_WITH if flags[name]}
    client = connect()
    if flags["conversation"]:
        if options:
            raise click.UsageError(
                "a conversation keeps the workspace, model and rules that it was made with"
            )
        conversation = client.conversation(flags["conversation"])
    else:
        conversation = client.workspace(options.pop("workspace", "default")).conversation(**options)
        warn(f"conversation {conversation.id}")
    chat = _Chat(conversation, flags["max_rounds"] or 0, as_json)
    chatting = not text and sys.stdin.isatty()
    message = "" if chatting else " ".join(text) or sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    speaks = not chatting and bool(message.strip() or attachments or not flags["conversation"])
    status = 0
    # Whoever comes back with nothing to say wants the last answer, even if it came before they did.
    for last in client.turns(conversation_id=conversation.id, active_only=speaks)[-1:]:
        status = chat.follow(client.turn(last.id))
    if status != _NEEDS_SOMEONE and chatting:
        status = 0
        for message, files in _typed(list(attachments)):
            try:
                chat.say(message, files)
            except KeyboardInterrupt:
                warn("stopped")
            except MoorageError as error:
                warn(error.message, label="Error")
    elif status != _NEEDS_SOMEONE and speaks:
        status = chat.say(message, attachments)
    sys.exit(status)


def _typed(files: list[Path]) -> Iterator[tuple[str, list[Path]]]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  (it gives input() line editing)
    with contextlib.suppress(EOFError):
        while True:
            words = (line := input("> ")).split(maxsplit=1)
            if words[:1] == ["/attach"]:
                files += _named_files("".join(words[1:]).strip())
            elif words:
                yield line, files
                files = []


def _named_files(text: str) -> list[Path]:
    """One name as it is, or several as a shell takes them, which is how a terminal pastes dropped files."""
    try:
        names = [text] if Path(text).expanduser().is_file() else shlex.split(text)
        paths = [Path(name).expanduser() for name in names]
        if missing := [str(path) for path in paths if not path.is_file()]:
            raise ValueError(f"there is no file {missing[0]}")
    except (ValueError, OSError, RuntimeError) as error:
        warn(f"nothing was attached: {error}")
        return []
    return paths


class _Chat:
    def __init__(self, conversation: "Conversation", max_rounds: int, as_json: bool) -> None:
        self._conversation = conversation
        self._max_rounds = max_rounds
        self._as_json = as_json
        self._inside_line = False

    def say(self, text: str, files: Sequence[Path]) -> int:
        with progress("attachments", sum(file.stat().st_size for file in files) or None) as advance:
            records = self._conversation.deliver(files, on_progress=advance) if files else []
        for record in records:
            why = f" ({record.detail})" if record.detail else ""
            warn(f"{record.working_path or record.name}: {record.outcome}{why}")
        text = text.encode(errors="replace").decode()
        return self.follow(
            self._conversation.start_turn(text, delivered=records, max_rounds=self._max_rounds)
        )

    def follow(self, turn: "Turn") -> int:
        try:
            with contextlib.closing(turn.events()) as events:
                for event in events:
                    print_json(event) if self._as_json else self._show(event)
                    # A pause that is replayed may be over by now.
                    if event.status and event.status.state in ("paused", "waiting"):
                        now = turn.info().status
                        if now == event.status and not now.goes_on_alone:
                            go_on = f"moorage work resume {turn.id}; moorage turn -c {turn.conversation_id}"
                            warn(f"when it can go on: {go_on}")
                            return _NEEDS_SOMEONE
        except KeyboardInterrupt:
            self._end_line()
            turn.stop()
            raise
        return 0 if turn.info().status.state == "completed" else _FAILED

    def _show(self, event: "Event") -> None:
        if event.kind == "text":
            # A model can be made to write escape sequences.
            lines = event.text.replace("\r", "").split("\n")
            safe = "\n".join("\t".join(map(escape, line.split("\t"))) for line in lines)
            click.echo(safe if sys.stdout.isatty() else event.text, nl=False)
            self._inside_line = not event.text.endswith("\n")
            return
        self._end_line()
        if event.kind == "tool_call" and event.call:
            warn(f"{event.call.name} {event.call.arguments_json}"[:_SHOWN_CHARACTERS], label="tool")
        elif event.kind == "tool_result" and event.call and event.call.is_error:
            warn(event.call.text[-_SHOWN_CHARACTERS:], label="tool")
        elif event.kind == "fallback":
            warn(f"the provider refused a file, which stays in the workspace: {event.text}")
        elif event.status and event.status.reason:
            status = event.status
            retry = (
                f"; trying again at {status.retry_time.astimezone():%H:%M:%S}" if status.retry_time else ""
            )
            warn(f"{status.state} ({status.reason}){retry}", *filter(None, [status.detail]))

    def _end_line(self) -> None:
        if self._inside_line:
            click.echo()
        self._inside_line = False

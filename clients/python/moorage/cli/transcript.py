"""Shows a conversation's events: what is said on stdout, and the rest on stderr."""

import sys
from typing import TYPE_CHECKING

import click

from moorage.cli.common import escape, print_json, warn

if TYPE_CHECKING:
    from moorage.turns import Event, WorkStatus

_SHOWN_CHARACTERS = 160


class Transcript:
    def __init__(self, as_json: bool, *, with_user: bool = False) -> None:
        self._as_json = as_json
        self._with_user = with_user
        self._inside_line = False

    def show(self, event: "Event") -> None:
        if self._as_json:
            print_json(event)
            return
        if event.kind == "text":
            self._write(event.text)
            return
        self.end_line()
        if event.kind == "opening" and self._with_user:
            self._write("".join(f"> {line}\n" for line in event.text.splitlines() or [""]))
        elif event.kind == "tool_call" and event.call:
            warn(f"{event.call.name} {event.call.arguments_json}"[:_SHOWN_CHARACTERS], label="tool")
        elif event.kind == "tool_result" and event.call and event.call.is_error:
            warn(event.call.text[-_SHOWN_CHARACTERS:], label="tool")
        elif event.kind == "fallback":
            warn(f"the provider refused a file, which stays in the workspace: {event.text}")
        elif event.status and event.status.reason:
            _show_status(event.status)

    def end_line(self) -> None:
        if self._inside_line:
            click.echo()
        self._inside_line = False

    def _write(self, text: str) -> None:
        if sys.stdout.isatty():  # a model can be made to write escape sequences
            lines = text.replace("\r", "").split("\n")
            text = "\n".join("\t".join(map(escape, line.split("\t"))) for line in lines)
        sys.stdout.write(text)
        sys.stdout.flush()
        self._inside_line = not text.endswith("\n")


def _show_status(status: "WorkStatus") -> None:
    retry = f"; trying again at {status.retry_time.astimezone():%H:%M:%S}" if status.retry_time else ""
    warn(f"{status.state} ({status.reason}){retry}", *filter(None, [status.detail]))

"""`moorage attach`."""

import re
import sys

import click

from moorage.cli.common import OWN_FAILURE_STATUS, connect, escape

_LOGIN_SHELL = 'exec "$(command -v bash || command -v sh)" -i'


def _parse_key(context: click.Context, parameter: click.Parameter, value: str) -> str | None:
    if value.lower() == "none":
        return None
    if not re.fullmatch(r"ctrl-[a-z\\\]^_]", value, re.IGNORECASE):
        raise click.BadParameter("give ctrl- and a letter or one of \\ ] ^ _, or none")
    return value[-1]


@click.command()
@click.argument("sandbox")
@click.argument("exec_id", required=False)
@click.option("--new", is_flag=True, help="Open a new shell, whatever else runs.")
@click.option("--view", is_flag=True, help="Watch without taking over the input.")
@click.option("--offset", type=click.IntRange(min=0), metavar="N", default=0, help="Replay from this byte.")
@click.option(
    "--detach-key",
    metavar="KEY",
    default="ctrl-]",
    show_default=True,
    callback=_parse_key,
    help="Leaves the command running.",
)
def attach(
    sandbox: str, exec_id: str | None, new: bool, view: bool, offset: int, detach_key: str | None
) -> None:
    """Join a command in SANDBOX, or open a shell there.

    Without EXEC_ID this joins the one command that is running, and opens a shell if none is.

    \b
    Examples:
      moorage attach dev
      moorage attach dev build-1 --view
    """
    from moorage.cli import terminal
    from moorage.cli.foreground import exiting_on_termination

    if new and (exec_id or view):
        raise click.UsageError("--new goes with neither EXEC_ID nor --view")
    click.get_current_context().meta["failure_status"] = OWN_FAILURE_STATUS
    box = connect().sandbox(sandbox)
    if not exec_id and not new:
        running = [info.id for info in box.execs(unfinished_only=True)]
        if len(running) > 1:
            raise click.UsageError(
                f"several commands run; name one, or use --new: {escape(' '.join(running))}"
            )
        if view and not running:
            raise click.UsageError("no command is running; name a finished one to see its output")
        exec_id = running[0] if running else None
    command = box.exec(exec_id) if exec_id else terminal.start(box, _LOGIN_SHELL, {})
    with exiting_on_termination():
        if view:
            sys.exit(terminal.view(command, offset))
        box.lease.keep_alive()
        sys.exit(terminal.drive(command, detach_key, offset, rejoining=bool(exec_id)))

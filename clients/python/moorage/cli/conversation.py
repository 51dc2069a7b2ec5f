"""`moorage conversation`."""

import click

from moorage.cli.common import connect, json_option, print_json, print_table
from moorage.cli.transcript import Transcript


@click.group()
def conversation() -> None:
    """List, read and delete conversations. `moorage turn` starts them.

    \b
    Examples:
      moorage conversation list -w site
      moorage conversation show conv-5d41402abc4b2a76b971
    """


@conversation.command("list")
@click.option("--workspace", "-w", metavar="NAME", default="", help="Only those on this workspace.")
@json_option
def list_(workspace: str, as_json: bool) -> None:
    """List conversations, oldest first."""
    found = connect().conversations(workspace=workspace)
    if as_json:
        print_json(found)
        return
    rows = [(item.id, item.workspace, item.model, item.create_time, item.use_time) for item in found]
    print_table(("ID", "WORKSPACE", "MODEL", "STARTED", "USED"), rows)


@conversation.command()
@click.argument("conversation_id", metavar="ID")
@json_option
def show(conversation_id: str, as_json: bool) -> None:
    """Print a transcript. What was said goes to stdout, and the rest to stderr."""
    transcript = Transcript(as_json, with_user=True)
    for event in connect().conversation(conversation_id).transcript():
        transcript.show(event)
    transcript.end_line()


@conversation.command()
@click.argument("conversation_ids", metavar="ID...", nargs=-1, required=True)
def delete(conversation_ids: tuple[str, ...]) -> None:
    """End a conversation's work and sandbox, and delete its transcript and attachments. Other files stay."""
    client = connect()
    for conversation_id in conversation_ids:
        client.conversation(conversation_id).delete()

"""`moorage token`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from moorage.cli.common import connect, json_option, print_fields, print_json, print_table, warn
from moorage.cli.flags import POSITIVE

if TYPE_CHECKING:
    from moorage.access import Token

tenant_option = click.option("--tenant", default="", metavar="NAME", help="Another tenant, for an operator.")


@click.group()
def token() -> None:
    """Make, list and revoke tokens.

    \b
    Examples:
      moorage token create ci --ttl 86400
      moorage token create viewer --read-only --workspace reports
      moorage token create --tenant acme --role administrator
    """


@token.command()
@click.argument("name", default="")
@tenant_option
@click.option(
    "--role", type=click.Choice(["member", "administrator", "operator"]), default="member", show_default=True
)
@click.option("--read-only", is_flag=True, help="It changes nothing and runs nothing.")
@click.option("--workspace", metavar="NAME", help="It reaches this workspace alone.")
@click.option("--ttl", type=POSITIVE, metavar="S", help="Seconds until it expires. [default: never]")
@json_option
def create(name: str, as_json: bool, **grant: Any) -> None:
    """Make a token, and print its secret. NAME is a note on what it is for."""
    made = connect().admin.create_token(name, **grant)
    if as_json:
        print_json(made)
    else:
        click.echo(made.secret)
        warn(f"made {made.id}; its secret cannot be shown again")


@token.command("list")
@tenant_option
@click.option("--all", "include_ended", is_flag=True, help="Also those that are revoked or have expired.")
@json_option
def list_tokens(tenant: str, include_ended: bool, as_json: bool) -> None:
    """List the tokens, oldest first."""
    tokens = connect().admin.tokens(tenant=tenant, include_ended=include_ended)
    if as_json:
        print_json(tokens)
        return
    print_table(
        ["ID", "STATE", "ROLE", "ACCESS", "WORKSPACE", "CREATED", "EXPIRES", "NAME"],
        (
            [
                each.id,
                _state(each),
                each.grant.role,
                "read-only" if each.grant.read_only else "read-write",
                each.grant.workspace,
                each.create_time,
                each.expire_time,
                each.name,
            ]
            for each in tokens
        ),
    )


@token.command()
@click.argument("token_ids", metavar="TOKEN_ID...", nargs=-1, required=True)
def revoke(token_ids: tuple[str, ...]) -> None:
    """End tokens and their open calls."""
    admin = connect().admin
    for token_id in token_ids:
        admin.revoke_token(token_id)


@token.command()
@json_option
def whoami(as_json: bool) -> None:
    """Show who the server takes you for."""
    (print_json if as_json else print_fields)(connect().admin.whoami())


def _state(each: "Token") -> str:
    if each.revoke_time:
        return "revoked"
    return "expired" if each.expire_time and each.expire_time <= datetime.now(UTC) else "active"

"""The server's settings as flags, and its failures as one line."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import click
from pydantic.fields import FieldInfo

from moorage_server.errors import Failure
from moorage_server.settings import Settings, load_settings

Command = Callable[..., Any]


def with_settings(names: Iterable[str] | None = None) -> Callable[[Command], Command]:
    """Give a command `--config` and a flag for each named setting, and call it with a `Settings` first."""
    names = list(Settings.model_fields if names is None else names)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config: str | None, **options: Any) -> Any:
            try:
                return command(load_settings({name: options.pop(name) for name in names}, config), **options)
            except Failure as failure:
                raise click.ClickException(failure.message) from None

        for name in reversed(names):
            _option(name, Settings.model_fields[name])(run)
        return click.option(
            "--config", metavar="FILE", help="A TOML file of settings. [default: config.toml in the home]"
        )(run)

    return decorate


def _option(name: str, field: FieldInfo) -> Callable[[Command], Command]:
    default = field.default if field.default_factory is None else None
    shown = (
        f" [default: {default}]"
        if isinstance(default, bool | int | float) or (default and isinstance(default, str))
        else ""
    )
    flag = "--" + name.replace("_", "-")
    if field.annotation is bool:
        return click.option(
            flag, is_flag=False, flag_value="true", metavar="[BOOL]", help=f"{field.description}{shown}"
        )
    return click.option(flag, metavar="VALUE", help=f"{field.description}{shown}")

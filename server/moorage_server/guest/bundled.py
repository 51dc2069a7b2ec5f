"""Import the guest from one table of compiled modules: in half the time that a zip file takes.

This module is run on its own, before any other of the package can be imported.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType
else:
    from _frozen_importlib import ModuleSpec


class Bundle:
    def __init__(self, modules: dict[str, CodeType]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(self._modules.pop(module.__name__), vars(module))


def start(modules: dict[str, CodeType], boot: int) -> None:
    sys.meta_path.insert(0, Bundle(modules))
    from moorage_server.guest.main import main

    main(boot)

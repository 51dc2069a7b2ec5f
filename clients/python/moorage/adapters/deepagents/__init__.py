"""A sandbox backend for LangChain's deepagents."""

from moorage.adapters.deepagents.backend import MoorageSandbox, moorage_backend

__all__ = ["MoorageSandbox", "moorage_backend"]

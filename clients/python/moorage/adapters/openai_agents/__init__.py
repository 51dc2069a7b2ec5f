"""A sandbox client for the OpenAI Agents SDK."""

from moorage.adapters.openai_agents.client import MoorageSandboxClient, MoorageSandboxClientOptions
from moorage.adapters.openai_agents.session import MoorageSandboxSessionState

__all__ = ["MoorageSandboxClient", "MoorageSandboxClientOptions", "MoorageSandboxSessionState"]

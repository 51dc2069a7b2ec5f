"""Conversations: attachments, tools, turns, runs and spawned agents."""

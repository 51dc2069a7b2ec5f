"""Workspaces: logs of revisions, with content in the store and an index in SQL."""

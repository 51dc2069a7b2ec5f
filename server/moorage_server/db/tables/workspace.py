"""The index of workspaces."""

"""The Runner service's calls, by topic."""

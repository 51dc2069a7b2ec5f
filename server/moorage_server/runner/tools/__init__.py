"""The tools that a model calls, whichever loop drives it."""

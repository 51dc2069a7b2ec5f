"""Tables of the runner."""

"""The `inprocess` harness: a loop in the server whose every step is stored."""

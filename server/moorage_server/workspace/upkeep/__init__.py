"""Work that no caller waits for: the mirror, retention, collection, recovery and checks."""

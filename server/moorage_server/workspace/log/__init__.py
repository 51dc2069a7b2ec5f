"""The log: how a change becomes a revision in SQL and a record in the store."""

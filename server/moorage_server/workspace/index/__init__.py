"""The trees of entries that SQL holds, one for each revision."""

"""Content: packs in the store, and the rows that say what lies where."""

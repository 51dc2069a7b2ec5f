"""Plans: steps with dependencies, each a turn or a command in a conversation of its own."""

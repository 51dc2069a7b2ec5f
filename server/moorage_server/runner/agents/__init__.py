"""The harness in the sandbox: an agent that runs there as a process."""

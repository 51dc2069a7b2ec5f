"""Commands, their output and the working copy, on a machine that a provider started."""

"""The asynchronous client. `moorage.sync` is generated from it, all but `runtime`."""

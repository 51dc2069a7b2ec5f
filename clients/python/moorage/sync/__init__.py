"""The blocking client. `scripts/generate` writes it from `moorage.aio`, all but `runtime`."""

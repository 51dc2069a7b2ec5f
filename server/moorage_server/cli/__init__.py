"""The commands of `moorage` that need the server package."""

"""The Moorage server."""

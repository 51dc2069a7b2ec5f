"""Moorage in the terms of agent frameworks. Each module needs the extra of its name."""

"""Text from users, models and providers, made fit for a column or a message."""

from moorage_server.workspace.paths import show_path


def valid(text: str) -> str:
    """Without lone surrogates, which JSON can carry and protobuf cannot."""
    return text.encode(errors="replace").decode()


def one_line(text: str, limit: int = 600) -> str:
    """Its beginning, with control characters escaped."""
    return text and show_path(text[:limit].encode(errors="replace"))

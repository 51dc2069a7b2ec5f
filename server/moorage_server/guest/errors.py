"""How a request ends early."""


class Refusal(Exception):
    """Its argument is the `error` of the reply."""


class Hangup(Exception):
    """The connection is gone, or is to be dropped."""


class Ignoring:
    """`contextlib.suppress`, without the imports that come with it."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> bool:
        return isinstance(error, self._kinds)

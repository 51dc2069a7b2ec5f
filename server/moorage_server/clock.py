"""Wall-clock time, as a parameter, so that tests can set it."""

from collections.abc import Callable

Clock = Callable[[], float]
"""Gives seconds since the epoch, the form in which rows hold times."""

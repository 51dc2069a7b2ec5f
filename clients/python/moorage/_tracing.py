"""Carries the caller's OpenTelemetry trace to the server."""

import sys


def trace_headers() -> tuple[tuple[str, str], ...]:
    # A program that has not loaded the library has no span, and should not pay for the import.
    if "opentelemetry.trace" not in sys.modules:
        return ()
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return tuple(headers.items())

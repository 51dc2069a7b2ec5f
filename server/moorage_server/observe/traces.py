"""OpenTelemetry spans. They are nothing until `exporting`, which alone imports the library."""

import contextlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

_EXPORT_SECONDS = 3  # a collector that is down delays the server's exit by this much
_NO_SPAN = contextlib.nullcontext()
_tracer: "Tracer | None" = None


@contextlib.contextmanager
def exporting(endpoint: str) -> Iterator[None]:
    """The library's OTEL_* variables choose the sampler, the service's name and the exporter's headers."""
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    global _tracer
    resource = Resource.create({"service.name": "moorage"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=_EXPORT_SECONDS)))
    _tracer = provider.get_tracer("moorage")
    try:
        yield
    finally:
        _tracer = None
        provider.shutdown()


def call(method: str, headers: Mapping[str, str]) -> "AbstractContextManager[Span | None]":
    """The span of a call, which continues the trace in its `traceparent` header."""
    if _tracer is None:
        return _NO_SPAN
    from opentelemetry.trace import SpanKind
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    service, _, name = method[1:].partition("/")
    return _tracer.start_as_current_span(
        method[1:],
        TraceContextTextMapPropagator().extract(headers),
        SpanKind.SERVER,
        {"rpc.system": "grpc", "rpc.service": service, "rpc.method": name},
        # An exception's text may hold a host path or a caller's data.
        record_exception=False,
        set_status_on_exception=False,
    )


def step(name: str, **attributes: str) -> "AbstractContextManager[Span | None]":
    """The span of a piece of work: inside a call's span, or a trace of its own in the background."""
    if _tracer is None:
        return _NO_SPAN
    named = {f"moorage.{key}": value for key, value in attributes.items()}
    return _tracer.start_as_current_span(
        name, attributes=named, record_exception=False, set_status_on_exception=False
    )


def describe(span: "Span", code: int, failed: bool, **attributes: str) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("rpc.grpc.status_code", code)
    span.set_attributes({f"moorage.{key}": value for key, value in attributes.items() if value})
    if failed:
        span.set_status(StatusCode.ERROR)


def current_id() -> str:
    if _tracer is None:
        return ""
    from opentelemetry.trace import get_current_span

    context = get_current_span().get_span_context()
    return f"{context.trace_id:032x}" if context.is_valid else ""

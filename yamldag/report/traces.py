"""OpenTelemetry spans for a run and its calls. They are made from events, so they hold no secret and no output.

As the OpenTelemetry specification asks, an empty variable counts as unset and the names of options ignore case.
"""

import os
import sys
from collections.abc import Mapping
from datetime import datetime
from importlib import import_module
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.sdk.trace.sampling import DEFAULT_ON
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from yamldag.core import __version__
from yamldag.record.events import Event
from yamldag.record.fold import RunRecord

BATCH_SETTINGS = (
    # Spans wait in memory for the exporter's thread. The usual 2,048 would drop most of a quick, large run.
    ("max_queue_size", "OTEL_BSP_MAX_QUEUE_SIZE", 262_144),
    ("schedule_delay_millis", "OTEL_BSP_SCHEDULE_DELAY", 5000),
    ("max_export_batch_size", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512),
    ("export_timeout_millis", "OTEL_BSP_EXPORT_TIMEOUT", 30_000),
)
MESSAGE_CHARACTERS = 1000
PROPAGATOR = TraceContextTextMapPropagator()


class Tracing:
    """An event listener that makes spans. It uses the program's tracer provider if one is set, else its own."""

    def __init__(self, record: RunRecord, environ: Mapping[str, str]) -> None:
        provider = trace.get_tracer_provider()
        self._own_provider = _provider(environ) if isinstance(provider, trace.ProxyTracerProvider) else None
        self._tracer = (self._own_provider or provider).get_tracer("yamldag", __version__)
        self._record = record
        carrier = {name: environ.get(name.upper(), "") for name in PROPAGATOR.fields}
        # Without a valid TRACEPARENT, the parent is the program's current span, if any.
        self._parent_context = PROPAGATOR.extract(carrier) or None
        # Node id, or None for the run, to its open span.
        self._spans: dict[str | None, trace.Span] = {}
        self._start_ns = 0

    def __call__(self, event: Event) -> None:
        kind, node, time, data = event
        if kind in ("run_started", "run_resumed"):
            self._open_run(time, resumed=kind == "run_resumed")
        elif kind == "run_ended":
            for still_open in reversed(list(self._spans)):
                self._close(
                    still_open, time, "waiting" if still_open else data["status"], None if still_open else data["error"]
                )
        elif node and kind in ("started", "expanded", "waiting"):
            self._span_of(node, time)
        elif node and kind == "retrying" and data["error"]:
            attributes = {"error.type": data["error"]["kind"], "yamldag.delay": data["delay"]}
            self._span_of(node, time).add_event("retry", attributes, self._timestamp(time))
        elif node and kind == "verdict":
            attributes = {"yamldag.rule": data["rule"], "yamldag.passed": data["passed"]}
            self._span_of(node, time).add_event("verdict", attributes, self._timestamp(time))
        elif node and kind == "ended" and (node in self._spans or "error" in data):
            error = data.get("error")
            attributes = {"error.type": error["kind"], "yamldag.in_doubt": error["in_doubt"]} if error else {}
            self._span_of(node, time).set_attributes(
                {**attributes, "yamldag.attempts": self._record.nodes[node].attempts}
            )
            self._close(node, time, data["status"], error and error["message"])

    def variables(self, node_id: str) -> dict[str, str]:
        """Returns TRACEPARENT and TRACESTATE for a running call, so that its spans become children of the node's."""
        carrier: dict[str, str] = {}
        if span := self._spans.get(node_id):
            PROPAGATOR.inject(carrier, trace.set_span_in_context(span))
        return {name.upper(): value for name, value in carrier.items()}

    def flush(self) -> None:
        """Blocks until the remaining spans are exported."""
        if self._own_provider:
            self._own_provider.shutdown()

    def _timestamp(self, time: float) -> int:
        return self._start_ns + int(time * 1e9)

    def _open_run(self, time: float, resumed: bool) -> None:
        head = self._record.head
        self._start_ns = int(datetime.fromisoformat(head["started"]).timestamp() * 1e9)
        attributes: dict[str, str | bool] = {
            "yamldag.run_id": head["run_id"],
            "yamldag.workflow": head["workflow"],
            "yamldag.resumed": resumed,
        }
        self._spans[None] = self._tracer.start_span(
            head["workflow"], self._parent_context, attributes=attributes, start_time=self._timestamp(time)
        )

    def _span_of(self, node_id: str | None, time: float) -> trace.Span:
        if node_id and node_id not in self._spans:
            node = self._record.nodes[node_id]
            attributes = {"yamldag.node": node_id, "yamldag.tool": node.tool, "yamldag.origin": node.origin}
            parent = trace.set_span_in_context(self._span_of(node.parent, time))
            self._spans[node_id] = self._tracer.start_span(
                node_id, parent, attributes=attributes, start_time=self._timestamp(time)
            )
        return self._spans[node_id]

    def _close(self, node_id: str | None, time: float, status: str, message: str | None) -> None:
        span = self._spans.pop(node_id)
        span.set_attribute("yamldag.status", status)
        if status in ("failed", "partial_success") or (status == "canceled" and message):
            span.set_status(trace.StatusCode.ERROR, (message or "")[-MESSAGE_CHARACTERS:])
        span.end(self._timestamp(time))


def _provider(environ: Mapping[str, str]) -> TracerProvider:
    named = os.environ.get("OTEL_SERVICE_NAME") or "service.name" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    provider = TracerProvider(
        resource=Resource.create({} if named else {"service.name": "yamldag"}),
        sampler=None if os.environ.get("OTEL_TRACES_SAMPLER") else DEFAULT_ON,
        shutdown_on_exit=False,
    )
    # The SDK would print a traceback for each of these that is empty.
    batching: dict[str, Any] = {
        name: int(os.environ.get(variable) or default) for name, variable, default in BATCH_SETTINGS
    }
    for name in (environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower().replace(",", " ").split():
        if name != "none":
            provider.add_span_processor(BatchSpanProcessor(_exporter(name, environ), **batching))
    return provider


def _exporter(name: str, environ: Mapping[str, str]) -> SpanExporter:
    """Raises ImportError for one that is not installed."""
    if name == "console":
        return ConsoleSpanExporter(out=sys.stderr)
    if name != "otlp":
        raise ImportError(f"OTEL_TRACES_EXPORTER may be otlp, console or none, not {name}")
    protocol = environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or environ.get("OTEL_EXPORTER_OTLP_PROTOCOL", "")
    module: Any = import_module(
        f"opentelemetry.exporter.otlp.proto.{'grpc' if protocol.lower() == 'grpc' else 'http'}.trace_exporter"
    )
    exporter: SpanExporter = module.OTLPSpanExporter()
    return exporter

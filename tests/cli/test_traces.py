import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.http_server import HttpServer

WORKFLOW = """
secrets: [TOKEN]
nodes:
  each: {foreach: [1, 2], run: echo $<item>}
  bad: {run: echo $<secrets.TOKEN> >&2; exit 1, retry: {times: 1, delay: 1ms}}
"""
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def test_a_run_and_its_calls_reach_a_collector_as_one_trace(project):
    project.write("w.yaml", WORKFLOW)
    with HttpServer({"POST /v1/traces": b""}) as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "TRACEPARENT": f"00-{TRACE}-00f067aa0ba902b7-01"}
        assert project.cli("run", "w.yaml", env={**env, "TOKEN": "s3cr3t-t0ken"}).code == 3
    batches = [ExportTraceServiceRequest.FromString(request.body) for request in collector.requests]
    spans = {span.name: span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans}
    assert spans.keys() == {"w", "each", "each[0]", "each[1]", "bad"}
    assert {span.trace_id.hex() for span in spans.values()} == {TRACE}
    assert (spans["each[1]"].parent_span_id, spans["each"].parent_span_id) == (
        spans["each"].span_id,
        spans["w"].span_id,
    )
    assert (spans["bad"].status.message, [event.name for event in spans["bad"].events]) == ("exit 1: ***", ["retry"])


def test_a_wrong_setting_disables_tracing_but_the_run_succeeds(project):
    project.write("w.yaml", "nodes:\n  a: {run: echo}")
    result = project.cli("run", "w.yaml", env={"OTEL_TRACES_EXPORTER": "pigeon"})
    assert (result.code, "no traces are sent" in result.err) == (0, True)


def spans_in(collector):
    batches = [ExportTraceServiceRequest.FromString(request.body) for request in collector.requests_to("/v1/traces")]
    return {span.name: span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans}


def test_commands_and_requests_get_the_context_of_their_own_span(project):
    with HttpServer({"POST /v1/traces": b"", "/": "ok"}) as server:
        nodes = f"""
        nodes:
          say: {{foreach: [1], run: printenv TRACEPARENT TRACESTATE > seen}}
          own: {{run: printenv TRACEPARENT > own, env: {{TRACEPARENT: mine}}}}
          get: {{tool: http, args: {{url: "{server.url}"}}}}
        """
        project.write("w.yaml", nodes)
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": server.url, "TRACEPARENT": f"00-{TRACE}-00f067aa0ba902b7-01"}
        assert project.cli("run", "w.yaml", env={**env, "TRACESTATE": "shop=7"}).code == 0
    spans, [request] = spans_in(server), server.requests_to("/")
    assert project.lines("seen") == [f"00-{TRACE}-{spans['say[0]'].span_id.hex()}-01", "shop=7"]
    assert request.headers["traceparent"] == f"00-{TRACE}-{spans['get'].span_id.hex()}-01"
    assert (request.headers["tracestate"], project.lines("own")) == ("shop=7", ["mine"])


@pytest.mark.parametrize("exporter", ["", "OTLP"])
def test_an_empty_variable_counts_as_unset(project, exporter):
    project.write("w.yaml", "nodes:\n  a: {run: echo}")
    names = "SERVICE_NAME SDK_DISABLED RESOURCE_ATTRIBUTES TRACES_SAMPLER BSP_MAX_QUEUE_SIZE BSP_SCHEDULE_DELAY"
    names += " EXPORTER_OTLP_TRACES_ENDPOINT EXPORTER_OTLP_PROTOCOL EXPORTER_OTLP_TIMEOUT EXPORTER_OTLP_COMPRESSION"
    env = {f"OTEL_{name}": "" for name in names.split()} | {"TRACEPARENT": "", "OTEL_TRACES_EXPORTER": exporter}
    with HttpServer({"POST /v1/traces": b""}) as collector:
        result = project.cli("run", "w.yaml", "--json", env={**env, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})
    resource = ExportTraceServiceRequest.FromString(collector.requests[0].body).resource_spans[0].resource
    assert {each.key: each.value.string_value for each in resource.attributes}["service.name"] == "yamldag"
    assert (spans_in(collector).keys(), "sampler" in result.err.lower()) == ({"w", "a"}, False)

import pytest
from support.http_server import DROP, HANG, Answer, HttpServer

QUICK = "retry: {times: 2, delay: 1ms}"


@pytest.mark.parametrize(
    ("method", "answer", "keys", "attempts", "kind", "in_doubt"),
    [
        ("GET", 500, QUICK, 3, "transient", False),
        ("GET", 429, "retry: 0", 1, "transient", False),
        ("GET", 404, QUICK, 1, "tool", False),
        ("GET", HANG, f"{QUICK}, timeout: 30ms", 3, "timeout", False),
        ("GET", Answer(429, headers={"retry-after": 3600}), QUICK, 1, "transient", False),
        ("POST", 503, "tags: x", 1, "transient", False),
        ("POST", 503, QUICK, 3, "transient", False),
        ("POST", 500, QUICK, 1, "transient", True),
        ("POST", DROP, QUICK, 1, "transient", True),
        ("POST", HANG, f"{QUICK}, timeout: 500ms", 1, "timeout", True),
        ("POST", 200, f"{QUICK}, returns: {{type: string}}", 1, "output", True),
        ("POST", 500, f"{QUICK}, idempotent: true", 3, "transient", False),
    ],
)
def test_which_http_failures_are_retried_or_in_doubt(real_run, method, answer, keys, attempts, kind, in_doubt):
    with HttpServer({"/": answer}) as server:
        node = real_run(
            f"nodes: {{a: {{tool: http, args: {{url: '{server.url}/', method: {method}}}, {keys}}}}}"
        ).nodes["a"]
    assert (node.attempts, node.error["kind"], node.error["in_doubt"]) == (attempts, kind, in_doubt)
    assert ("idempotent: true" in node.error["message"]) == in_doubt


@pytest.mark.parametrize(
    ("node", "attempts"),
    [
        (f"run: exit 1, {QUICK}", 3),
        (f"tool: step, args: {{name: a, fail: true}}, {QUICK}", 3),
        (f"tool: step, args: {{name: a, hang: true}}, timeout: 5ms, {QUICK}", 1),
        (f"tool: step, args: {{name: '$<env.NO_SUCH_THING>'}}, {QUICK}", 0),
        (f"run: echo x, parse: json, idempotent: true, {QUICK}", 1),
        ("run: exit 1", 1),
        ("tool: step, args: {name: a, flaky: 9}", 1),
        ("tool: step, args: {name: a, flaky: 9}, idempotent: true", 5),
    ],
)
def test_what_retry_and_its_default_cover(real_run, node, attempts):
    ended = real_run(f"defaults: {{retry: {{times: 4, delay: 1ms}}}}\nnodes: {{a: {{{node}}}}}").nodes["a"]
    assert (ended.status, ended.attempts) == ("failed", attempts)


def test_delays_grow_up_to_their_cap(run):
    events = []
    workflow = "nodes: {a: {tool: step, args: {name: a, flaky: 4}, retry: {times: 4, delay: 1ms, max_delay: 6ms}}}"
    assert run(workflow, on_event=events.append).status == "succeeded"
    delays = [event.data["delay"] for event in events if event.kind == "retrying"]
    assert delays == sorted(set(delays)) and delays[-1] == 0.006


def test_the_key_is_the_same_across_retries_and_differs_between_items_and_runs(real_run):
    with HttpServer({"/": 503}) as server:
        for _ in range(2):
            real_run(f"""
                nodes:
                  a:
                    tool: http
                    foreach: [1, 1]
                    {QUICK}
                    args: {{url: "{server.url}/", method: POST, body: $<this.key>}}
            """)
    keys = [request.headers["idempotency-key"] for request in server.requests]
    assert keys == [request.body.decode() for request in server.requests]
    assert (len(keys), len(set(keys))) == (12, 4)


@pytest.mark.parametrize(
    "wrap", ["tool: step, args: {name: a, hang: true}, timeout: 5ms", "tool: workflow, args: {file: c.yaml}"]
)
def test_doubt_reaches_the_loop_and_the_workflow_around_a_call(project, run, wrap):
    project.write("c.yaml", "nodes: {a: {tool: step, args: {name: a, hang: true}, timeout: 5ms}}")
    assert run(f"nodes: {{a: {{foreach: [1], {wrap}}}}}").nodes["a"].error["in_doubt"] is True


def test_a_call_that_the_runs_timeout_cuts_off_is_in_doubt(run):
    node = run("timeout: 50ms\nnodes: {a: {tool: step, args: {name: a, hang: true}}}").nodes["a"]
    assert (node.status, node.error["in_doubt"]) == ("canceled", True)

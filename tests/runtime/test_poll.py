import pytest
from support.http_server import HttpServer


def test_collect_pages_through_an_api(real_run):
    pages = {"/1": [503, {"next": 2}], "/2": {"next": 3}, "/3": {"next": None}}
    with HttpServer(pages) as server:
        report = real_run(f"""
            nodes:
              a:
                tool: http
                args:
                  url: {server.url}/$<this.previous.body.next | default(1)>
                poll: {{until: this.output.body.next is none, every: 1ms, collect: true}}
        """)
    assert [page["body"]["next"] for page in report.nodes["a"].output] == [2, 3, None]
    assert [request.path for request in server.requests] == ["/1", "/1", "/2", "/3"]


def test_an_exit_code_means_not_yet_and_until_sees_the_parsed_output(real_run):
    report = real_run("""
        nodes:
          a:
            run: echo >> marks; n=$(wc -l < marks); test $n -gt 1; echo $n
            idempotent: true
            parse: json
            poll: {until: this.output == 3, every: 1ms}
    """)
    assert (report.nodes["a"].output, report.nodes["a"].attempts) == (3, 3)


@pytest.mark.parametrize(
    ("args", "until", "kind"),
    [
        ("{name: a}", "false", "timeout"),
        ("{name: a, flaky: 999}", "true", "timeout"),
        ("{name: a, hang: true}", "true", "timeout"),
        ("{name: a, fail: true}", "true", "tool"),
        ("{name: a}", "this.output.gap", "reference"),
    ],
)
def test_how_a_poll_fails(run, args, until, kind):
    poll = f"{{until: {until}, every: 1ms, for: 100ms}}"
    assert (
        run(f"nodes: {{a: {{tool: step, args: {args}, idempotent: true, poll: {poll}}}}}").nodes["a"].error["kind"]
        == kind
    )


def test_each_item_polls_on_its_own(run):
    report = run("""
        nodes:
          a:
            foreach: [1, 3]
            tool: value
            args:
              value: $<(this.previous | default(0)) + 1>
            poll: {until: this.output == item, every: 1ms, collect: true}
    """)
    assert report.nodes["a"].output == [[1], [1, 2, 3]]

"""The JSON API, against a real server."""

import signal

import pytest
from support.project import finish, wait_until
from support.serving import serve  # noqa: F401

GREET = """
name: w
description: Says hello.
inputs:
  who: {type: string}
  times: {type: integer, default: 1}
nodes:
  say: {run: "echo hello $<inputs.who>"}
outputs:
  said: $<say.output>
"""


def test_a_run_is_started_read_and_seen_by_the_command_line(project, serve):
    project.write("w.yaml", GREET)
    server = serve()
    run_id = server.start(who="a; b")
    assert server.settled(run_id, "succeeded")["outputs"] == {"said": "hello a; b"}
    assert server.get("/api/runs").json == {"runs": project.cli("runs", "--json").json, "next_page": None}
    for path in (
        "/",
        "/runs",
        "/approvals",
        "/workflows/w.yaml",
        f"/runs/{run_id}",
        f"/runs/{run_id}/node?id=say",
        "/metrics",
        "/api/workflows",
    ):
        assert server.get(path).status == 200, server.stop().err

"""Tools of MCP servers as nodes, against the SDK's own server where the protocol matters, or else a stub."""

import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.http_server import Answer, HttpServer
from support.model_server import ModelServer
from support.project import finish, states, wait_until

import yamldag

SHOP = [sys.executable, "-P", str(Path(__file__).parents[2] / "support/mcp_shop.py")]
STUB = [sys.executable, "-PS", str(Path(__file__).parents[2] / "support/mcp_stub.py")]
TOKEN = "tok-12345-secret"


@pytest.fixture
def shop(project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    configure(project, command=STUB, env={"TOKEN": "$<secrets.SHOP_TOKEN>"})
    return project


@pytest.fixture
def sdk_shop(shop):
    configure(shop, command=SHOP, env={"TOKEN": "$<secrets.SHOP_TOKEN>"})
    return shop


@pytest.fixture
def port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def web_shop(shop, port):
    configure(shop, url=f"http://127.0.0.1:{port}/mcp", headers={"Authorization": "Bearer $<secrets.SHOP_TOKEN>"})
    with subprocess.Popen([*SHOP, str(port)], cwd=shop.root, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: is_listening(port))
        yield shop
        process.kill()


def configure(project, tools=None, **server):
    project.write("yamldag.yaml", json.dumps({"mcp": {"shop": server}, "tools": tools or {}}))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == "zombie"
    except psutil.NoSuchProcess:
        return True


def facts(node):
    return node.error["kind"], node.error["in_doubt"]


@pytest.mark.parametrize("server", ["sdk_shop", "web_shop"])
def test_results_and_failures_over_one_connection(server, request):
    project = request.getfixturevalue(server)
    report = project.run("""
        nodes:
          structured: {tool: shop.order, args: {item: tea, count: 2}}
          texts: {tool: shop.echo, foreach: [a, "$$<b>", é], args: {text: $<item>}}
          large: {tool: shop.echo, args: {text: "$<range(200000) | join(' ')>"}}
          refused: {tool: shop.refuse}
          misspelt: {tool: shop.ordr}
    """)
    nodes = report.nodes
    assert nodes["structured"].output == {"item": "tea", "count": 2}
    assert nodes["texts"].output == ["a", "$<b>", "é"]
    assert nodes["large"].output == " ".join(map(str, range(200000)))
    assert facts(nodes["refused"]) == ("tool", False)
    assert "out of stock" in nodes["refused"].error["message"]
    assert "did you mean 'order'?" in nodes["misspelt"].error["message"]
    assert len(project.lines("starts")) == 1


def test_a_server_starts_in_the_root_with_the_callers_env_and_ends_with_the_run(shop, monkeypatch):
    monkeypatch.setenv("REGION", "caller")
    wrapper = {"tool": "shop.variable", "env": {"REGION": "tool"}, "args": {"name": "PLACE"}}
    configure(shop, {"place": wrapper}, command=STUB, env={"PLACE": "$<env.REGION>"})
    shop.write("deep/w.yaml", "env: {REGION: workflow}\nnodes: {a: {tool: place}}")
    monkeypatch.chdir("deep")
    assert yamldag.load("w.yaml").run().nodes["a"].output == "caller"
    assert is_gone(shop.lines("starts")[0])


def test_a_lost_connection_is_in_doubt_whatever_the_hints_say_and_the_next_call_reconnects(sdk_shop):
    report = sdk_shop.run("""
        nodes:
          crash: {tool: shop.crash, retry: 2}
          later: {tool: shop.echo, args: {text: back}, needs: crash, join: always}
    """)
    assert facts(report.nodes["crash"]) == ("transient", True)
    assert "exit 7: dying with ***" in report.nodes["crash"].error["message"]
    assert (sdk_shop.lines("crashes"), report.nodes["later"].output) == (["once"], "back")


def test_over_http_only_a_request_that_may_have_arrived_is_in_doubt(web_shop):
    report = web_shop.run("""
        nodes:
          first: {tool: shop.echo, args: {text: a}}
          s503: {run: echo 503 > status, needs: first}
          busy: {tool: shop.echo, args: {text: a}, needs: s503}
          s502: {run: echo 502 > status, needs: busy, join: always}
          broken: {tool: shop.echo, args: {text: a}, needs: s502}
          restore: {run: rm status, needs: broken, join: always}
          crash: {tool: shop.crash, needs: restore}
          after: {tool: shop.echo, args: {text: a}, needs: crash, join: always}
    """)
    doubts = {name: facts(node) for name, node in report.nodes.items() if node.error}
    assert doubts == {
        "busy": ("transient", False),
        "broken": ("transient", True),
        "crash": ("transient", True),
        "after": ("transient", False),
    }


def test_a_wrong_token_is_not_retried(project):
    with HttpServer({"POST /mcp": Answer(401)}) as server:
        configure(project, url=f"{server.url}/mcp")
        node = project.run("nodes: {a: {tool: shop.echo, idempotent: true}}").nodes["a"]
    assert (node.error["kind"], node.error["code"], node.attempts) == ("tool", 401, 1)


@pytest.mark.parametrize(
    ("command", "cause"),
    [(["no-such-mcp-server"], "command not found"), (["sh", "-c", "echo hi; echo bad flag >&2; exit 3"], "bad flag")],
)
def test_no_connection_is_transient_and_not_in_doubt(project, command, cause):
    configure(project, command=command)
    node = project.run("nodes: {a: {tool: shop.echo, retry: {times: 1, delay: 0}}}").nodes["a"]
    assert (*facts(node), node.attempts) == ("transient", False, 2)
    assert cause in node.error["message"]


def test_a_header_takes_no_line_break(project, port, monkeypatch):
    monkeypatch.setenv("WHO", "a\nb")
    configure(project, url=f"http://127.0.0.1:{port}/mcp", headers={"X-Who": "$<env.WHO>"})
    assert facts(project.run("nodes: {a: {tool: shop.echo}}").nodes["a"]) == ("args", False)


def test_a_servers_secret_is_needed_only_by_runs_that_use_it(shop, monkeypatch):
    monkeypatch.delenv("SHOP_TOKEN")
    assert shop.run("nodes: {a: {run: 'true'}}").status == "succeeded"
    shop.write("w.yaml", "nodes: {a: {tool: shop.echo}}")
    assert shop.cli("validate").code == 0
    result = shop.cli("run", "w.yaml")
    assert (result.code, shop.lines("starts")) == (2, [])
    assert "SHOP_TOKEN is not set" in result.err


def test_rules_see_the_tools_own_arguments_and_no_secret_is_kept(shop):
    shop.write("rules/seen.yaml", "match: {tool: 'shop.*'}\ncheck: {tool: value, args: {value: $<target.args>}}")
    shop.write("rules/few.yaml", "match: {tool: shop.order}\nwhen: target.args.count > 5\ndeny: too many")
    workflow = """
        tools:
          buy: {params: {n: 1}, tool: shop.order, args: {item: tea, count: $<params.n>}}
        nodes:
          token: {tool: shop.variable, args: {name: TOKEN}}
          bulk: {tool: buy, foreach: [9], args: {n: $<item>}}
    """
    shop.write("w.yaml", workflow)
    result = shop.cli("run", "w.yaml", "--json")
    nodes = result.json["nodes"]
    assert (nodes["token@seen"]["output"], nodes["token"]["output"]) == ({"name": "TOKEN"}, "***")
    assert (nodes["bulk[0]"]["error"]["kind"], shop.lines("orders")) == ("policy", [])
    stored = b"".join(path.read_bytes() for path in (shop.root / ".yamldag").rglob("*") if path.is_file())
    assert TOKEN not in result.text + stored.decode(errors="replace")


@pytest.mark.parametrize(("tools", "status"), [("shop.order", "success"), ("shop.*", "success"), ("shop.echo", None)])
def test_a_model_may_call_one_only_if_it_is_listed(shop, tools, status):
    async def planner(request):
        return {"ops": [{"op": "add", "id": "b", "node": {"tool": "shop.order", "args": {"item": "tea"}}}]}

    listed = json.dumps({"tools": [tools], "prompt": "Order tea."})
    report = shop.run(f"planner: {listed}\nnodes: {{a: {{run: 'true'}}}}", planner=planner)
    assert states(report).get("b") == status


def test_an_agent_can_give_one_its_arguments_under_a_strict_schema(shop, monkeypatch):
    move = {"move": {"tool": "shop.order", "args": {"arguments_as_json_object": '{"item": "tea", "count": 3}'}}}
    with ModelServer(move, {"move": {"answer": "done"}}) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        report = shop.run("nodes: {a: {tool: agent, args: {goal: Order tea., tools: [shop.order]}}}")
    assert report.nodes["a/1"].output == {"item": "tea", "count": 3}
    assert "arguments_as_json_object" in json.dumps(model.requests[0]["response_format"])
    assert TOKEN not in json.dumps(model.requests)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_server_that_ignores_its_closed_input_still_ends_with_the_runner(shop, number):
    configure(shop, command=["sh", "-c", 'echo $$ > wrapper; "$@"; sleep 600', "sh", *STUB])
    shop.write("w.yaml", "nodes: {a: {tool: shop.hang}}")
    runner = shop.start("run", "w.yaml")
    pids = [*wait_until(lambda: shop.lines("hanging")), *shop.lines("wrapper")]
    runner.send_signal(number)
    assert finish(runner).code in (130, -signal.SIGKILL)
    assert wait_until(lambda: all(map(is_gone, pids)))


def test_a_timeout_leaves_the_connection_usable(sdk_shop):
    report = sdk_shop.run("""
        nodes:
          first: {tool: shop.echo, args: {text: a}}
          slow: {tool: shop.hang, timeout: 100ms, needs: first}
          last: {tool: shop.echo, args: {text: b}, needs: slow, join: always}
    """)
    assert (facts(report.nodes["slow"]), report.nodes["last"].output) == (("timeout", True), "b")
    assert len(sdk_shop.lines("starts")) == 1


@pytest.mark.parametrize(
    ("config", "workflow", "said"),
    [
        ("{shop: {cwd: a}}", "", "exactly one of command and url"),
        ("{shop: {command: [a], headers: {A: b}}}", "", "headers does not go with command"),
        ("{shop: {command: [$<inputs.a>]}}", "", "inputs"),
        ("{shop: {command: [a]}, file: {command: [a]}}", "", "would clash with the tool file.read"),
        ("{shop: {command: [a]}}", "tools: {shop.echo: {run: 'true'}}", "already a tool of the project"),
        ("{shops: {command: [a]}}", "", "did you mean 'shops.echo'?"),
    ],
)
def test_mistakes_are_named(project, config, workflow, said):
    project.write("yamldag.yaml", f"mcp: {config}")
    assert said in "\n".join(map(str, project.problems(f"{workflow}\nnodes: {{a: {{tool: shop.echo}}}}")))


def test_tools_names_the_servers_and_starts_none(shop):
    assert "shop.TOOL  (MCP server; not idempotent)" in shop.cli("tools").out
    assert shop.cli("tools", "shop.order", "--json").json["name"] == "shop.order"
    assert shop.lines("starts") == []


def test_without_the_extra_only_mcp_fails_and_says_how_to_get_it(shop):
    shop.write("blocked/mcp.py", "raise ImportError('no module named mcp')")
    shop.write("w.yaml", "nodes: {a: {tool: shop.echo}}")
    env = {"PYTHONPATH": str(shop.root / "blocked")}
    assert shop.cli("validate", env=env).code == 0
    assert "pip install '.[mcp]'" in shop.cli("run", "w.yaml", env=env).err
    assert "pip install '.[mcp]'" in shop.cli("mcp", env=env).err

"""Against programs that others wrote: the reference servers, the TypeScript client and an old Python SDK."""

import gzip
import json
import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.project import COMMAND, PATIENCE, wait_until

OLD_SERVER = """
    import os, sys
    from mcp.server.fastmcp import FastMCP

    server = FastMCP("old", host="127.0.0.1", port=int(os.environ.get("PORT", 0)), log_level="ERROR")

    @server.tool()
    def order(item: str) -> str:
        print(item, file=open("orders", "a"), flush=True)
        return f"ordered {item}"

    server.run(sys.argv[1])
"""
HOST = """
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
(async () => {
  const [command, ...args] = JSON.parse(process.argv[2]);
  const client = new Client({ name: "host", version: "1" });
  await client.connect(new StdioClientTransport({ command, args, env: process.env }));
  const messages = [];
  const call = async (name, given) => {
    const options = { onprogress: (each) => messages.push(each.message) };
    return (await client.callTool({ name, arguments: given }, undefined, options)).structuredContent;
  };
  const first = await call("long", {});
  require("fs").writeFileSync("go", "");
  let last = first;
  while (last.status === "running") last = await call("wait_for_run", { run_id: first.run_id });
  console.log(JSON.stringify({ first, last, messages }));
  await client.close();
})();
"""


@pytest.fixture
def peers():
    folder = os.environ.get("YAMLDAG_TEST_MCP")
    if not folder:
        assert not os.environ.get("CI"), "YAMLDAG_TEST_MCP must be set in CI"
        pytest.skip("no reference servers: use .ci/run, which installs them and sets YAMLDAG_TEST_MCP")
    return Path(folder)


def reference(peers, name, *words):
    return [str(peers / f"node_modules/.bin/mcp-server-{name}"), *map(str, words)]


def run_with(project, workflow, **server):
    project.write("yamldag.yaml", json.dumps({"mcp": {"peer": server}}))
    return project.run(workflow).nodes


@contextmanager
def on_loopback(project, command):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def is_listening():
        with socket.socket() as caller:
            return caller.connect_ex(("127.0.0.1", port)) == 0

    environ = {**os.environ, "PORT": str(port)}
    with subprocess.Popen(command, cwd=project.root, env=environ, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening() or process.poll() is not None)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def test_every_kind_of_content_from_the_everything_server(project, peers):
    workflow = """
        nodes:
          sum: {tool: peer.get-sum, args: {a: 19.90, b: 1}}
          weather: {tool: peer.get-structured-content, args: {location: Chicago}}
          links: {tool: peer.get-resource-links, args: {count: 2}}
          mixed: {tool: peer.get-resource-reference, args: {resourceType: Blob, resourceId: 1}}
          blob:
            tool: peer.gzip-file-as-resource
            args: {name: a.gz, data: "data:text/plain;base64,aGVsbG8=", outputType: resource}
          saved: {tool: file.write, args: {path: a.gz, content: $<blob.output>}}
          image: {tool: peer.get-tiny-image}
          misspelt: {tool: peer.get-summ}
    """
    nodes = run_with(project, workflow, command=reference(peers, "everything", "stdio"))
    assert nodes["sum"].output == "The sum of 19.9 and 1 is 20.9."
    assert nodes["weather"].output.keys() == {"temperature", "conditions", "humidity"}
    assert nodes["links"].output.splitlines()[1:] == [
        "demo://resource/dynamic/blob/1",
        "demo://resource/dynamic/text/2",
    ]
    assert nodes["mixed"].output.splitlines()[1].startswith("data:text/plain;base64,UmVzb3VyY2UgMT")
    assert gzip.decompress((project.root / "a.gz").read_bytes()) == b"hello"
    assert "base64" not in nodes["image"].output
    assert "did you mean 'get-sum'?" in nodes["misspelt"].error["message"]


def test_the_filesystem_server(project, peers):
    workflow = """
        nodes:
          write: {tool: peer.write_file, args: {path: note.txt, content: Grüße}}
          read: {tool: peer.read_text_file, args: {path: note.txt}, needs: write}
          missing: {tool: peer.read_text_file, args: {path: none.txt}}
    """
    nodes = run_with(project, workflow, command=reference(peers, "filesystem", project.root))
    assert (nodes["read"].output, project.lines("note.txt")) == ({"content": "Grüße"}, ["Grüße"])
    assert (nodes["missing"].error["kind"], nodes["missing"].error["in_doubt"]) == ("tool", False)


@pytest.mark.parametrize("transport", ["stdio", "streamable-http"])
def test_a_server_on_an_old_sdk_gets_each_call_once(project, peers, transport):
    command = [str(peers / "old-sdk/bin/python"), str(project.write("old.py", OLD_SERVER)), transport]
    workflow = "nodes: {a: {tool: peer.order, foreach: [tea, jam], args: {item: $<item>}}}"
    if transport == "stdio":
        nodes = run_with(project, workflow, command=command)
    else:
        with on_loopback(project, command) as url:
            nodes = run_with(project, workflow, url=url)
    assert nodes["a"].output == ["ordered tea", "ordered jam"], nodes["a"].error
    assert sorted(project.lines("orders")) == ["jam", "tea"]


def test_a_host_on_the_typescript_sdk_waits_for_a_long_run(project, peers):
    project.write("long.yaml", "nodes: {a: {run: 'until [ -e go ]; do sleep 0.02; done'}}\noutputs: {n: 19.90}")
    command = ["node", project.write("host.cjs", HOST), json.dumps([*COMMAND, "mcp", "--wait", "300ms"])]
    environ = {**os.environ, "NODE_PATH": str(peers / "node_modules")}
    done = subprocess.run(command, cwd=project.root, env=environ, capture_output=True, timeout=PATIENCE, check=True)
    seen = json.loads(done.stdout)
    assert (seen["first"]["status"], seen["last"]["status"], seen["last"]["outputs"]) == (
        "running",
        "succeeded",
        {"n": 19.9},
    )
    assert seen["first"]["run_id"] in seen["messages"][0]

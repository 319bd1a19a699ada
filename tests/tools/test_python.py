import sys

import pytest

TASKS = """
    import asyncio, dataclasses, datetime, json, os, pathlib, signal, sys, time
    import yamldag

    @dataclasses.dataclass
    class Point:
        x: "int"
        day: datetime.date

    def add(a, b=1): return a + b
    async def later(a): await asyncio.sleep(0); return a
    def rich(): print("noise"); return {"point": Point(1, datetime.date(2027, 1, 2)), "pair": (1, 2)}
    def raw(): return b"\\xff\\x00"
    def odd(): return object()
    def broken(): return json.loads("{")
    def leave(): sys.exit(3)
    async def leave_async(): sys.exit(3)
    def ask(): return input("name? ")
    def die(): os.kill(os.getpid(), signal.SIGKILL)
    def vanish(): os._exit(0)
    def grow(rows): rows[0].append(9); return rows
    def variable(): return os.environ["COLOUR"]
    def hang(): pathlib.Path("pid").write_text(str(os.getpid())); time.sleep(60)
    def flaky(mark):
        if not os.path.exists(mark):
            pathlib.Path(mark).touch()
            raise yamldag.TransientError("not yet")
        return "done"
    NUMBER = 1
"""
both_ways = pytest.mark.parametrize("process", [False, True])


@pytest.fixture
def call(project):
    project.write("tasks.py", TASKS)

    def call(name, process=False, node="", on_event=None, **arguments):
        args = {"call": name, "with": arguments, "process": process}
        return project.run(f"nodes: {{n: {{tool: python, args: {args}, {node}}}}}", on_event=on_event).nodes["n"]

    return call


@both_ways
@pytest.mark.parametrize(
    ("name", "arguments", "output"),
    [
        ("tasks:add", {"a": 2}, 3),
        ("tasks.py:later", {"a": [1]}, [1]),
        ("tasks:rich", {}, {"point": {"x": 1, "day": "2027-01-02"}, "pair": [1, 2]}),
        ("tasks:raw", {}, b"\xff\x00"),
        ("math:sqrt", {"x": 4}, 2),
    ],
)
def test_outputs(call, process, name, arguments, output):
    assert call(name, process, **arguments).output == output


@both_ways
@pytest.mark.parametrize(
    ("name", "arguments", "kind", "words"),
    [
        ("taks:add", {}, "args", "did you mean 'tasks'"),
        ("taks.py:add", {}, "args", "did you mean 'tasks.py'"),
        ("$<'tasks.add'>", {}, "args", "like tasks:add"),
        ("tasks:ad", {}, "args", "did you mean 'add'"),
        ("tasks:NUMBER", {}, "args", "name a function"),
        ("tasks:add", {}, "args", "needs a"),
        ("tasks:add", {"a": 1, "zebra": 2}, "args", "no argument 'zebra'"),
        ("tasks:broken", {}, "tool", "JSONDecodeError: Expecting property"),
        ("tasks:leave", {}, "tool", "SystemExit: 3 (tasks.py:15)"),
        ("tasks:leave_async", {}, "tool", "SystemExit: 3"),
        ("tasks:ask", {}, "tool", "no standard input"),
        ("tasks:odd", {}, "output", "not a JSON value"),
    ],
)
def test_errors(call, process, name, arguments, kind, words):
    error = call(name, process, **arguments).error
    assert error["kind"] == kind
    assert words in error["message"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def f(:", "SyntaxError"),
        ("import not_installed_anywhere", "'not_installed_anywhere' (bad.py:1); install"),
        ("import sys; sys.exit(1)", "__main__"),
        ("from tasks import nothing", "from 'tasks'"),
    ],
)
def test_a_module_that_fails_to_import(project, call, source, words):
    project.write("bad.py", source)
    error = call("bad:f").error
    assert error["kind"] == "args"
    assert words in error["message"]


@both_ways
def test_an_exception_names_the_users_line_and_logs_the_rest(call, process):
    events = []
    node = call("tasks:broken", process, "retry: {times: 1, delay: 1ms}", events.append)
    assert "(tasks.py:14)" in node.error["message"]
    assert (node.attempts, node.error["in_doubt"]) == (2, False)
    assert any("decoder.py" in line for event in events if event.kind == "log" for line in event.data["lines"])


@both_ways
def test_a_transient_error_is_retried(project, call, process):
    node = call("tasks:flaky", process, "retry: {delay: 1ms}", mark=str(project.root / "mark"))
    assert (node.output, node.attempts) == ("done", 2)


@pytest.mark.parametrize(("name", "words"), [("die", "SIGKILL"), ("vanish", "code 0")])
def test_a_process_that_dies_is_in_doubt(call, name, words):
    node = call(f"tasks:{name}", True, "retry: 2")
    assert (node.error["in_doubt"], node.attempts) == (True, 1)
    assert words in node.error["message"]


def test_a_process_gets_the_nodes_variables_and_ends_at_its_timeout(call):
    assert call("tasks:variable", True, "env: {COLOUR: red}").output == "red"
    assert call("tasks:hang", True, "timeout: 300ms").error["kind"] == "timeout"


def test_a_mutation_reaches_no_other_node(project, call):
    report = project.run("""
        nodes:
          a: {tool: value, args: {value: [[1]]}}
          b:
            tool: python
            foreach: [1, 2]
            args: {call: "tasks:grow", with: {rows: "$<a.output>"}}
    """)
    assert (report.nodes["a"].output, report.nodes["b"].output) == ([[1]], [[[1, 9]]] * 2)


def test_folders_keep_their_modules_apart_and_leave_no_trace(project):
    for team in ("red", "blue"):
        project.write(f"{team}/helper.py", f"NAME = '{team}'")
        project.write(f"{team}/job.py", "def name():\n    import helper\n    return helper.NAME")
        project.write(
            f"{team}/w.yaml", "nodes: {n: {tool: python, args: {call: 'job:name'}}}\noutputs:\n  n: $<n.output>"
        )
    path, finders = list(sys.path), list(sys.meta_path)
    report = project.run("""
        nodes:
          red: {tool: workflow, args: {file: red/w.yaml}}
          blue: {tool: workflow, args: {file: blue/w.yaml}}
          file: {tool: python, args: {call: "blue/job.py:name"}}
    """)
    assert [report.nodes[name].output for name in ("red", "blue", "file")] == [{"n": "red"}, {"n": "blue"}, "blue"]
    assert (sys.path, sys.meta_path) == (path, finders)
    assert not [name for name in sys.modules if name in ("job", "helper") or name.startswith("_yamldag")]


@both_ways
def test_packages_and_circular_imports(project, call, process):
    project.write("email/welcome.txt", "a folder of data does not hide the standard library")
    project.write("shop/__init__.py", "from . import prices")
    project.write("shop/prices.py", "from shop import tax\nBASE = 10")
    project.write("shop/tax.py", "from . import prices\ndef gross(): return prices.BASE * 2")
    project.write(
        "lib/main.py", "import email.utils, shop.tax as t\nfrom shop.tax import *\nf = lambda: gross() + t.gross()"
    )
    assert call("lib.main:f", process).output == 40
    assert call("lib/main.py:f", process).output == 40


def test_a_file_beside_the_workflow_beats_an_installed_module_and_edits_are_seen(project, call):
    for number in (1, 2):
        project.write("json.py", f"def dumps(): return {number}")
        assert call("json:dumps").output == number


def test_an_import_does_not_block_other_nodes(project):
    project.write("slow.py", "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\ndef f(): return 1")
    report = project.run("""
        nodes:
          slow: {tool: python, args: {call: "slow:f"}, timeout: 30s}
          wait: {tool: sleep, args: {for: 50ms}}
          go: {tool: file.write, needs: wait, args: {path: go, content: ""}}
    """)
    assert report.nodes["slow"].output == 1

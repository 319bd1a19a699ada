import os
from datetime import datetime
from pathlib import Path

import pytest
from support.http_server import HttpServer

AWKWARD = "a  'b' \"c\" $(echo d) `echo e` $<run.id> {{ 1 }} *\nsecond line"


def test_a_value_reaches_each_tool_as_data(project, real_run):
    with HttpServer({"/": "ok"}) as server:
        workflow = f"""
            inputs: {{v: {{type: string}}}}
            nodes:
              bare: {{run: printf %s $<inputs.v>}}
              words: {{run: [printf, "%s", $<inputs.v>]}}
              piped: {{run: cat, args: {{stdin: $<inputs.v>}}}}
              variable: {{run: 'printf %s "$V"', env: {{V: $<inputs.v>}}}}
              text: {{tool: template, args: {{text: "{{{{ bare.output }}}}"}}}}
              read: {{tool: file.read, args: {{path: $<write.output>}}}}
              write: {{tool: file.write, args: {{path: out/v.txt, content: $<text.output>}}}}
              get: {{tool: http, args: {{url: "{server.url}/?v=$<inputs.v>"}}}}
        """
        report = real_run(workflow, inputs={"v": AWKWARD})
    assert [node.output for node in report.nodes.values()][:6] == [AWKWARD] * 6
    assert server.requests[0].query == {"v": [AWKWARD]}


def test_node_env_beats_the_workflows_which_beats_the_callers(real_run, monkeypatch):
    for name in "ABC":
        monkeypatch.setenv(name, "caller")
    report = real_run("""
        env: {B: flow, C: flow, V: 3.10, FLAG: true, MODE: 0755}
        nodes:
          a: {run: echo $A $B $C $V $FLAG $MODE $<env.C>, env: {C: node}}
    """)
    assert report.nodes["a"].output == "caller flow node 3.10 true 0755 node"
    assert os.environ["C"] == "caller"


@pytest.mark.parametrize(
    ("text", "keys", "output"),
    [
        ('{"a": [1]}', "parse: json", {"a": [1]}),
        ("a: no\nb: 1", "parse: yaml", {"a": "no", "b": 1}),
        ("a\r\nb\r\n", "parse: lines", ["a", "b"]),
        ("", "parse: lines", []),
        ("id;n\r\n007;2\r\n\r\n", "parse: csv", [{"id": "007", "n": "2"}]),
        ("n\n2", "parse: csv, returns: {type: array, items: {properties: {n: {type: integer}}}}", [{"n": 2}]),
        ("a,b\n1,2,3", "parse: csv", None),
        ("NaN", "parse: json", None),
        ("5", "returns: {type: object}", None),
    ],
)
def test_parse_and_returns(project, real_run, text, keys, output):
    project.write("data", text.encode())
    node = real_run(f"nodes: {{a: {{tool: file.read, args: {{path: data}}, {keys}}}}}").nodes["a"]
    assert (node.output, node.error and node.error["kind"]) == (output, "output" if output is None else None)


def test_a_run_knows_its_name_time_and_scratch_folder(real_run):
    report = real_run("""
        inputs: {day: {type: string, format: date, default: $<run.date>}}
        nodes:
          fetch-data: {run: echo kept > $<run.dir>/f}
          größe: {tool: value, needs: fetch-data, args: {value: "$<[run.name, run.time, inputs.day, run.dir]>"}}
    """)
    name, time, day, folder = report.nodes["größe"].output
    assert (name, str(datetime.fromisoformat(time).date()), Path(folder, "f").read_text()) == ("w", day, "kept\n")


def test_bytes_and_large_outputs_pass_whole_and_show_as_blobs(project, real_run):
    project.write("raw", bytes(range(256)))
    report = real_run("""
        nodes:
          raw: {tool: file.read, args: {path: raw, encoding: binary}}
          copy: {tool: file.write, args: {path: copy, content: $<raw.output>}}
          large: {run: head -c 3000000 /dev/zero | tr '\\0' x}
          piped: {run: wc -c, parse: json, args: {stdin: $<large.output>}}
          measured: {tool: value, args: {value: $<large.output | length>}}
          too_long: {run: [echo, $<large.output>]}
    """)
    shown = {name: node["output"] for name, node in report.to_dict()["nodes"].items()}
    assert (project.root / "copy").read_bytes() == Path(shown["raw"]["$blob"]).read_bytes() == bytes(range(256))
    assert (
        shown["large"]["bytes"] == shown["piped"] == shown["measured"] == len(report.nodes["large"].output) == 3000000
    )
    assert "stdin" in report.nodes["too_long"].error["message"]


def test_a_missing_working_folder_fails_the_node_and_is_not_made(project, real_run):
    assert real_run("nodes: {a: {run: ls, args: {cwd: gone}}}").status == "failed"
    assert not (project.root / "gone").exists()


def test_a_lone_yes_or_no_is_a_condition(real_run):
    report = real_run("nodes:\n  a: {when: no, run: echo}\n  b: {when: ON, run: echo}")
    assert [report.nodes[name].status for name in "ab"] == ["skipped", "success"]


def test_a_node_may_be_called_range(real_run):
    report = real_run("nodes:\n  range: {tool: value, args: {value: 2}}\n  a:\n    run: echo $<range.output + 1>")
    assert report.nodes["a"].output == "3"


def test_a_lone_reference_to_a_list_is_the_words_of_a_command(real_run):
    report = real_run("inputs:\n  words: {default: [echo, a  $HOME]}\nnodes:\n  a:\n    run: $<inputs.words>")
    assert report.nodes["a"].output == "a  $HOME"


@pytest.mark.parametrize(
    ("words", "warned"),
    [("bash, -c, echo $<env.X>", 1), ("ssh, $<env.X>, ls, $<env.X>", 1), ("sh, -c, 'echo $1', _, $<env.X>", 0)],
)
def test_a_list_of_words_that_starts_a_second_shell_gets_a_warning(project, words, warned):
    project.write("w.yaml", f"nodes:\n  a:\n    run: [{words}]")
    found = project.cli("validate", "--format", "json").json
    assert [each["code"] for each in found] == ["shell-second-shell"] * warned

"""The editor's routes, against a real server."""

import codecs
import html
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.project import Project
from support.serving import Server

FLOW = """\
# The morning's work.
nodes:
  fetch:
    tool: http
    args:
      url: https://shop.example/orders  # the live shop
    timeout: 30s

  count:  # quick
    run: echo $<fetch.output.status>
  keep:
    tool: value
    args:
      value: 1
"""
RULE = "id: ask-first\nmatch: {tool: email}\ncheck: {tool: approval}\n"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("edited") / "project")
    project.write("yamldag.yaml", "secrets: [KEY]\n")
    project.write("rules/ask.yaml", RULE)
    project.write(".env", "KEY={{ hunter2\n")
    project.write("../outside.yaml", FLOW + "oops: hunter2\n")
    server = Server(project)
    yield project, server
    assert "failed" not in server.stop().err
    project.close()


class Page:
    def __init__(self, served, content=FLOW, name="w.yaml"):
        project, self.server = served
        self.path, self.address = project.write(name, content), f"/edit/{name}"
        shown = self.server.get(self.address).text
        self.version = re.search(r'data-version="(\w+)"', shown)[1]
        self.text = html.unescape(re.search(r"<textarea[^>]*>\n(.*)</textarea>", shown, re.DOTALL)[1])

    def send(self, method, *edits, **more):
        body = json.dumps({"text": self.text, "version": self.version, "edits": edits, **more})
        return self.server.ask(method, self.address, body, {"Content-Type": "application/json"})

    def review(self, *edits, **more):
        reply = self.send("POST", *edits, **more)
        assert reply.status == 200, reply.text
        return reply.json

    def save(self, *edits, **more):
        return self.send("PUT", *edits, **more)


def typed(node, key, text, reading="text"):
    return {"op": "set", "node": node, "key": key, "text": text, "reading": reading}


def fields_in(form):
    found = re.findall(r'<textarea[^>]* name="(.*?)" data-reading="(\w+)"[^>]*>\n(.*?)</textarea>', form, re.DOTALL)
    return {key: (html.unescape(text), reading) for key, reading, text in found}


@pytest.mark.parametrize(
    ("edit", "old", "new"),
    [
        (typed("fetch", "args.url", "https://b.example/"), "https://shop.example/orders", "https://b.example/"),
        (typed("fetch", "timeout", "", "scalar"), "    timeout: 30s\n", ""),
        (typed("fetch", "timeout", "45", "scalar"), "30s", "45"),
        (typed("count", "args.run", "echo 'a: b' # c"), "echo $<fetch.output.status>", "'echo ''a: b'' # c'"),
        (typed("keep", "args.value", "007"), "value: 1", "value: '007'"),
        (typed("keep", "args.value", "true"), "value: 1", "value: 'true'"),
        (typed("keep", "args.value", "[1, 2]", "yaml"), "value: 1", "value: [1, 2]"),
        (typed("keep", "args.value", "$<{'a': 1}>", "yaml"), "value: 1", "value: '$<{''a'': 1}>'"),
        ({"op": "remove", "node": "keep"}, "  keep:\n    tool: value\n    args:\n      value: 1\n", ""),
    ],
)
def test_an_edit_changes_only_its_own_lines(served, edit, old, new):
    page = Page(served)
    assert page.save(edit).status == 200
    assert page.path.read_text() == FLOW.replace(old, new)


@pytest.mark.parametrize("value", ["'1'", "3.10", "null", "[a, 'b c']", '{a: "x\\ny\\n"}', '"a\\nb"', "{a: {b: []}}"])
def test_a_field_sent_back_as_shown_changes_nothing(served, value):
    page = Page(served, FLOW.replace("value: 1", f"value: {value}"))
    shown = fields_in(page.review(chosen="keep")["form"])["args.value"]
    assert page.review(typed("keep", "args.value", *shown))["text"] == page.text


def test_another_tool_gives_its_fields_even_while_there_are_errors(served):
    page = Page(served, FLOW + "tools:\n  ping:\n    params: {url: {type: string}, n: {type: integer}}\n    run: ls\n")
    answer = page.review(typed("fetch", "tool", "ping"), chosen="fetch")
    arguments = {key: held for key, held in fields_in(answer["form"]).items() if key.startswith("args.")}
    assert arguments == {"args.url": ("https://shop.example/orders", "text"), "args.n": ("", "scalar")}
    assert not answer["is_valid"]


def test_a_review_shows_changes_and_rules_and_writes_nothing(served):
    page = Page(served)
    mail = {"smtp": "smtp://localhost", "from": "a@b.example", "to": "c@d.example", "text": "<b>hi"}
    edits = [typed("mail", f"args.{name}", text) for name, text in mail.items()]
    parts = page.review({"op": "add", "node": "mail", "text": "email"}, *edits)["parts"]
    assert "check gained: ask-first" in parts["changes"] and "&lt;b&gt;hi" in parts["changes"]
    assert "guards mail" in parts["rules"] and 'data-node="mail@ask-first"' in parts["graph"]
    assert page.path.read_text() == FLOW


@pytest.mark.parametrize(
    "text", ["", "[", "- a", "nodes: [a]", "nodes: {keep: 3}", "nodes: {keep: {tool: [], args: 1}}"]
)
def test_a_text_of_any_shape_gets_diagnostics(served, text):
    assert "Error at" in Page(served).review(text=text, chosen="keep")["parts"]["problems"]


@pytest.mark.parametrize(
    ("bom", "encoding", "end"),
    [(b"", "utf-8", "\r\n"), (codecs.BOM_UTF8, "utf-8", "\n"), (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n")],
)
def test_saving_keeps_encoding_line_ends_and_mode(served, bom, encoding, end):
    page = Page(served, bom + FLOW.replace("\n", end).encode(encoding))
    page.path.chmod(0o640)
    assert page.save(text=page.text + "# née\n").status == 200
    assert page.path.read_bytes() == bom + (FLOW + "# née\n").replace("\n", end).encode(encoding)
    assert page.path.stat().st_mode & 0o777 == 0o640


def test_mixed_line_ends_stay_on_their_lines(served):
    mixed = FLOW.replace("\n", "\r\n", 2)
    page = Page(served, mixed.encode())
    assert page.save(typed("fetch", "timeout", "1m")).status == 200
    assert page.path.read_bytes() == mixed.replace("30s", "1m").encode()


@pytest.mark.parametrize(
    "work",
    [
        {"text": FLOW.replace("fetch.output", "gone.output")},
        {"text": RULE},
        {"text": "secrets: [KEY]\n"},
        {"text": "# $<target.args>\nname: x\n"},
        {"text": 3},
        {"edits": [typed("keep", "args.value", "[1", "yaml")]},
        {"edits": [{"op": "add", "node": "keep", "text": "shell"}]},
    ],
)
def test_an_invalid_workflow_is_not_saved(served, work):
    page = Page(served)
    assert page.save(**work).status == 400
    assert page.path.read_text() == FLOW


def test_only_the_first_save_of_a_version_is_written(served):
    page = Page(served)
    with ThreadPoolExecutor(4) as pool:
        statuses = list(pool.map(lambda number: page.save(text=f"{FLOW}# {number}\n").status, range(4)))
    assert sorted(statuses) == [200, 409, 409, 409]
    assert page.path.read_text() == f"{FLOW}# {statuses.index(200)}\n"
    assert page.review()["is_outdated"]


def test_only_the_projects_workflows_can_be_opened_or_written(served):
    project, page = served[0], Page(served)
    made = [project.write(name, FLOW) for name in (".yamldag/x.yaml", "sub/rules/x.yaml", "other/yamldag.yaml")]
    links = {"out.yaml": "../outside.yaml", "state.yaml": made[0], "rule.yaml": made[1], "config.yaml": made[2]}
    for name, target in links.items():
        (project.root / name).symlink_to(target)
    names = [*links, *(path.relative_to(project.root) for path in made), "rules/ask.yaml", "yamldag.yaml", ".env"]
    for name in [*names, "..%2Foutside.yaml", "new.yaml"]:
        page.address = f"/edit/{name}"
        statuses = {page.server.get(page.address).status, page.send("POST").status, page.save(text=FLOW + "#").status}
        assert statuses <= {400, 404}, name
    assert [path.read_text() for path in made] == [FLOW] * 3 and not (project.root / "new.yaml").exists()


@pytest.mark.parametrize("call", ["template, args: {file: .env}", "workflow, args: {file: ../outside.yaml}"])
def test_unsaved_text_cannot_reveal_a_private_file(served, call):
    answer = Page(served).review(text=f"nodes:\n  peek: {{tool: {call}}}\n")
    assert "give" in answer["parts"]["problems"] and not answer["is_valid"]
    assert "hunter2" not in json.dumps(answer) and "oops" not in json.dumps(answer)


def test_the_editor_needs_the_token(served):
    page = Page(served)
    assert {page.server.ask(how, page.address, headers={"Authorization": None}).status for how in ("GET", "PUT")} == {
        401
    }

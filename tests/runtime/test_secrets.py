import base64
import json
from urllib.parse import quote

import pytest

SECRET = "hunter2/orchid+lantern"
READ = "$<secrets.TOKEN>"
MINT = "mint: {run: cat minted, sensitive: true}"
LEAKS = {
    "output": f"nodes: {{a: {{run: echo {READ}}}}}",
    "error": f"nodes: {{a: {{run: 'echo {READ} >&2; exit 1'}}}}\nfinally: {{z: {{run: echo $<run.error>}}}}",
    "base64": f"nodes: {{a: {{run: printf %s {READ} | base64}}}}",
    "split": "nodes: {a: {run: 'printf %s ${TOKEN:0:5} >&2; sleep 0.02; echo ${TOKEN:5} >&2'}}",
    "blob": f"nodes: {{a: {{run: 'seq 300000; echo {READ}'}}}}",
    "key": "nodes: {a: {run: 'echo \"{\\\"$TOKEN\\\": 1}\"', parse: json}, b: {run: echo $<a.output.gap>}}",
    "parse": f"nodes: {{a: {{run: echo {READ}, parse: json}}}}",
    "returns": f"nodes: {{a: {{run: echo {READ}, returns: {{type: integer}}}}}}",
    "item": f"nodes: {{a: {{run: exit 1, foreach: [{READ}]}}}}\nfinally: {{z: {{run: echo $<a.results>}}}}",
    "fallback": f"nodes: {{a: {{run: exit 1, on_failure: degrade, fallback: {READ}}}}}",
    "exception": f"nodes: {{a: {{tool: step, args: {{name: {READ}, fail: true}}}}}}",
    "derived": "nodes: {a: {run: echo $<secrets.TOKEN | upper>}}\noutputs: {x: $<secrets.TOKEN | upper>}",
    "derived in when": "nodes: {a: {run: echo, when: secrets.TOKEN | upper}}",
    "sensitive": f"nodes: {{{MINT}, a: {{run: 'echo $<mint.output> >&2'}}}}\noutputs: {{x: $<mint.output>}}",
    "sensitive failure": "nodes: {a: {run: cat minted, sensitive: true, parse: json}}",
    "sensitive on stderr": "nodes: {a: {run: 'cat minted >&2; cat minted', sensitive: true}}",
    "sensitive items": "nodes: {a: {run: cat minted, sensitive: true, foreach: [1]}, b: {run: echo $<a.output>}}",
    "sensitive template": f"nodes: {{{MINT}, a: {{tool: template, args: {{text: '{{{{ mint.output | upper }}}}'}}}}}}",
    "sensitive in a child": "nodes: {a: {tool: workflow, args: {file: c.yaml}}}\n"
    "outputs: {x: $<a.output.t | upper>}",
    "a sensitive child": "nodes: {a: {tool: workflow, args: {file: open.yaml}, sensitive: true}}",
}  # fmt: skip


@pytest.mark.parametrize("workflow", LEAKS.values(), ids=LEAKS)
def test_a_secret_shows_in_no_event_report_or_stored_file(project, real_run, monkeypatch, workflow):
    monkeypatch.setenv("TOKEN", "another value" if "sensitive" in workflow or "workflow" in workflow else SECRET)
    project.write("minted", SECRET)
    project.write("c.yaml", f"nodes: {{{MINT}}}\noutputs: {{t: $<mint.output>}}")
    project.write("open.yaml", "nodes: {mint: {run: cat minted}}\noutputs: {t: $<mint.output>}")
    events = []
    report = real_run(f"secrets: [TOKEN]\n{workflow}", on_event=events.append)
    stored = [path.read_text("latin-1") for path in project.root.glob(".yamldag/**/*") if path.is_file()]
    shown = [json.dumps([events, report.to_dict()]), report.brief(), repr(report.outputs), *stored]
    forms = (SECRET, SECRET.upper(), quote(SECRET, safe=""), base64.b64encode(SECRET.encode()).decode())
    assert [text[max(0, text.find(form) - 99) :][:130] for text in shown for form in forms if form in text] == []


CARRIED = {
    "a child's command": "nodes: {a: {run: echo $<inputs.t | upper>}}",
    "a child's value": "nodes: {a: {tool: value, args: {value: $<inputs.login.key | upper>}}}",
    "a child's template": "nodes: {a: {tool: template, args: {text: '{{ inputs.t | upper }}'}}}",
    "a child's output": "nodes: {a: {run: echo}}\noutputs: {x: $<inputs.t | upper>}",
    "a child's env": "env: {LOUD: $<inputs.t | upper>}\nnodes: {a: {run: echo $LOUD}}",
    "a variable": "env: {KEY: $<inputs.t>}\nnodes: {a: {run: echo $<env.KEY | upper>}}",
    "a parameter": "tools: {shout: {params: {p: {}}, run: echo $<params.p | upper>}}\n"
    "nodes: {a: {tool: shout, args: {p: $<inputs.t>}}}",
}


@pytest.mark.parametrize("child", CARRIED.values(), ids=CARRIED)
def test_what_is_derived_from_a_secret_under_another_name_is_masked(project, real_run, monkeypatch, child):
    monkeypatch.setenv("TOKEN", SECRET)
    project.write("c.yaml", "inputs: {t: {}, login: {type: object}}\n" + child)
    report = real_run("""
        secrets: [TOKEN]
        nodes:
          call:
            tool: workflow
            args: {file: c.yaml, inputs: {t: $<secrets.TOKEN>, login: {key: $<secrets.TOKEN>}}}
    """)
    stored = [path.read_text("latin-1") for path in project.root.glob(".yamldag/**/*") if path.is_file()]
    assert report.status == "succeeded"
    assert not any(SECRET.upper() in text for text in [json.dumps(report.to_dict()), *stored])


def test_masking_never_changes_what_a_later_node_gets(project, real_run):
    project.write(".env", f"\ufeffTOKEN={SECRET}\r\n".encode())
    real_run(f"""
        secrets: [TOKEN, UNUSED_AND_UNSET]
        nodes:
          echoed: {{run: echo {READ}}}
          large: {{run: 'seq 300000; echo {READ}'}}
          hidden: {{run: echo {READ}, sensitive: true}}
          a: {{run: 'echo $<echoed.output> $<hidden.output> > got; tail -1 >> got', args: {{stdin: $<large.output>}}}}
    """)
    assert project.lines("got") == [f"{SECRET} {SECRET}", SECRET]


def test_the_environment_beats_the_env_file(project, real_run, monkeypatch):
    project.write(".env", "TOKEN=from-the-file")
    monkeypatch.setenv("TOKEN", SECRET)
    real_run(f"secrets: TOKEN\nnodes: {{a: {{run: echo {READ} > got}}}}")
    assert project.lines("got") == [SECRET]


def test_what_a_loop_derives_from_a_sensitive_item_is_not_stored(project):
    project.run("""
nodes:
  tokens: {run: echo token-$((6 * 7)), parse: lines, sensitive: true}
  use:
    foreach: $<tokens.output>
    run: test -n $<item | upper>
""")
    stored = b"".join(path.read_bytes() for path in (project.root / ".yamldag").rglob("*") if path.is_file())
    assert stored and b"TOKEN-42" not in stored

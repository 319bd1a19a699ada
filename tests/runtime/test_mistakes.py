import copy
import random

import pytest

import yamldag

A = "a: {run: echo}"
MISTAKES = [
    ("", "empty"),
    ("- a", "mapping"),
    ("name: x", "no nodes"),
    (f"steps: {{{A}}}", "nodes"),
    ("nodes: [a]", "mapping"),
    ("nodes: {a: echo, b: {run: echo $<a.output>}}", "mapping"),
    ("nodes: {a: {}}", "calls nothing"),
    (f"nodes: {{{A}, b: {{run: echo, depends_on: a}}}}", "needs"),
    ("nodes: {a: {run: echo, if: true}}", "when"),
    ("nodes: {a: {tol: shell, args: {run: echo}}}", "tool"),
    ("nodes: {a: {tool: htp, args: {url: x}}}", "http"),
    ("nodes: {a: {tool: http, args: {ulr: x}}}", "url"),
    ("nodes: {a: {tool: http}}", "url"),
    ("nodes: {a: {run: echo $<item>, foreac: [1]}}", "foreach"),
    ("nodes: {orders: {run: echo}, b: {run: echo $<order.output>}}", "orders"),
    (f"nodes: {{{A}, b: {{run: echo $<a.outputs>}}}}", "output"),
    (f"nodes: {{{A}, b: {{run: echo $<a.results>}}}}", "foreach"),
    (f"nodes: {{{A}, b: {{run: 'echo {{{{a.output}}}}'}}}}", "$<a.output>"),
    (f"nodes: {{{A}, b: {{run: echo $<a.output}}}}", ">"),
    ("nodes: {a: {run: echo, needs: a}}", "a -> a"),
    ("nodes: {a: {run: echo, needs: b}, b: {run: echo $<a.output>}, c: {run: echo, needs: b}}", "a -> b -> a"),
    ("nodes: {env: {run: echo}}", "reserved"),
    ("nodes: {item: {run: echo}, b: {run: echo, needs: item}}", "reserved"),
    ("nodes: {env: {run: [echo, $<env.HOME>]}}", "reserved"),
    ("nodes: {1st: {run: echo}}", "id"),
    ("nodes: {a: {run: echo $<item>}}", "foreach"),
    ("nodes: {a: {run: echo $<run.status>}}", "finally"),
    ("nodes: {a: {run: echo $<z.output>}}\nfinally: {z: {run: echo}}", "finally"),
    ("nodes: {a: {run: echo, needs: z}}\nfinally: {z: {run: echo}}", "finally"),
    (f"nodes: {{{A}}}\nfinally: {{{A}}}", "already"),
    ("nodes: {a: {run: echo $<secrets.T>}}", "secrets"),
    ("secret: [T]\nnodes: {a: {run: echo $<secrets.T>}}", "secrets"),
    ("secrets: {T: x}\nnodes: {a: {run: echo $<secrets.T>}}", "mapping"),
    ("input: {n: 1}\nnodes: {a: {run: echo $<inputs.n>}}", "inputs"),
    ("inputs: [n]\nnodes: {a: {run: echo $<inputs.n>}}", "mapping"),
    (f"inputs: {{n: {{type: integer, default: x}}}}\nnodes: {{{A}}}", "number"),
    ("pool: {p: {concurrency: 1}}\nnodes: {a: {run: echo, pool: p}}", "pools"),
    ("pools: {p: {concurrency: 0}}\nnodes: {a: {run: echo, pool: p}}", "1"),
    ("pools: {p: {rate: fast}}\nnodes: {a: {run: echo, pool: p}}", "50/s"),
    ("tool: {t: {run: echo}}\nnodes: {a: {tool: t}}", "tools"),
    ("tools: {t: {run: echo, pool: gone}}\nnodes: {a: {tool: t}, b: {tool: t}}", "gone"),
    ("tools: {t: {tool: u}, u: {tool: t}}\nnodes: {a: {tool: t}}", "wrap each other"),
    (f"node: {{{A}}}\noutputs: {{x: $<a.output>}}", "nodes"),
    ("nodes: {a: {run: echo, timeout: soon}}", "duration"),
    ("nodes: {a: {tool: sleep, args: {for: soon}}}", "duration"),
    ("nodes: {a: {run: echo, retry: -1}}", "0"),
    ("nodes: {a: {run: echo, poll: {every: 1s}}}", "idempotent"),
    ("nodes: {a: {run: echo, foreach: [1], matrix: {x: [1]}}}", "not both"),
    ("nodes: {a: {run: echo, returns: {type: text}}}", "string"),
    ("nodes: {a: {tool: workflow, args: {file: w.yaml}}}", "includes itself"),
    ("nodes: {a: {tool: workflow, args: {file: gone.yaml}}}", "gone.yaml"),
    ("nodes: {a: {tool: workflow, args: {file: $<run.id>.yaml}}}", "reference"),
    ("nodes: {a: {tool: template, args: {file: gone.j2}}}", "gone.j2"),
    ("secrets: [T]\nnodes: {a: {tool: template, args: {text: '{{ secrets.T }}'}}}", "secrets"),
]  # fmt: skip


@pytest.mark.parametrize(("workflow", "words"), MISTAKES)
def test_one_mistake_gives_one_error_that_points_to_the_fix(project, workflow, words):
    found = [f"{each.severity}: {each.message}; {each.hint}" for each in project.problems(workflow)]
    assert len(found) == 1 and found[0].startswith("error") and words in found[0], found


@pytest.mark.parametrize(
    ("workflow", "code"),
    [
        (f"defaults: {{retry: 2}}\nnodes: {{{A}}}", "unused-default-retry"),
        (f"nodes: {{{A}, b: {{run: echo, when: a.status == 'failed'}}}}", "unreached-failure"),
        ("nodes: {a: {run: echo, fallback: 0}}", "unused-key"),
    ],
)
def test_a_likely_mistake_warns_and_still_loads(project, workflow, code):
    assert [each.code for each in project.load(workflow).warnings] == [code]


RICH = {
    "name": "n", "timeout": "1m", "concurrency": 2, "secrets": ["T"], "env": {"A": "$<inputs.n>"},
    "inputs": {"n": {"type": "integer", "default": 1}, "s": "x"},
    "pools": {"p": {"concurrency": 1, "rate": "5/s"}},
    "defaults": {"retry": {"times": 1, "delay": "1s"}, "pool": "p", "timeout": 5, "on_failure": "stop"},
    "tools": {"t": {"params": {"x": {"type": "string"}}, "run": "echo $<params.x>", "output": "$<this.output>"}},
    "nodes": {
        "a": {"tool": "t", "args": {"x": "$<item>"}, "foreach": [1], "when": "item > 0", "tags": ["x"]},
        "b": {"tool": "http", "args": {"url": "$<a.output[0]>", "headers": {"k": "v"}}, "poll": {"until": "true"}},
        "c": {"run": ["ls"], "needs": ["a"], "matrix": {"x": [1]}, "parse": "json", "returns": {"required": ["k"]}},
        "d": {"tool": "template", "args": {"text": "{{ c.output[0].k }}", "vars": {"v": 1}}, "join": "always"},
        "e": {"tool": "workflow", "args": {"file": "c.yaml", "inputs": {"n": 1}}, "fallback": 0, "estimate": 1},
    },
    "finally": {"z": {"tool": "assert", "args": {"that": "run.status != 'x'"}}},
    "outputs": {"o": "$<d.output>"},
}  # fmt: skip
JUNK = [None, True, -1, 0, 1.5, 1e308, "", "x", "\0", "$<", "$<a>", "$<secrets>", [], [None], [[1]], {}, {"x": None}]


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def test_any_value_in_any_place_loads_or_is_refused_with_a_diagnostic(project):
    project.write("c.yaml", "inputs: {n: 1}\nnodes: {a: {run: echo}}")
    assert yamldag.load(RICH).name == "n"
    chance = random.Random(1)
    for _ in range(1200):
        workflow = copy.deepcopy(RICH)
        for holder, key in chance.sample(list(slots(workflow)), 2):
            holder[key] = copy.deepcopy(chance.choice(JUNK))
        try:
            yamldag.load(workflow)
        except yamldag.InvalidWorkflow as refusal:
            assert refusal.diagnostics

"""Selectors, `deny`, `set` and `max_calls`."""

import pytest
from support.project import states

from yamldag.core.files import shipped

THREE = """
nodes:
  pay-a: {tool: pay, args: {amount: 1}}
  pay-b: {tool: quote, tags: small, foreach: [2, 3], args: {amount: $<item>}}
  kid: {tool: workflow, args: {file: child.yaml}}
"""


@pytest.mark.parametrize(
    ("selectors", "checked"),
    [
        ("match: {tool: [pay, 'qu?te']}", [1, 2, 3, 4]),
        ("match: {tags: payment, tool: pay}", [1, 4]),
        ("match: {id: pay-*}", [1, 2, 3]),
        ("match: {id: 'pay-b[1]'}", [3]),
        ("match: {id: kid/pay}", [4]),
        ("match: {id: kid/*}", [4]),
        ("match: {id: pay}", [4]),
        ("match: {tags: pay*}\nexcept: {tags: small}", [1, 4]),
        ("match: {tags: pay*}\nexcept: {tool: pay, id: pay-a}", [2, 3, 4]),
        ("match: {tags: pay*}\nexcept: {id: kid/pay}", [1, 2, 3]),
    ],
)
def test_selectors(shop, project, selectors, checked):
    project.write("child.yaml", "nodes: {pay: {tool: pay, args: {amount: 4}}}")
    shop.rule("risk", f"{selectors}\ncheck: {{tool: risk, args: {{amount: $<target.args.amount>}}}}")
    assert (shop.run(THREE).status, sorted(shop.calls("risk"))) == ("succeeded", checked)


def test_a_deny_is_early_where_the_file_decides_it_and_otherwise_fails_the_node(shop):
    shop.rule("risk", "match: {tool: pay}\nwhen: target.args.amount > 9\ndeny: too much")
    [problem] = shop.problems("tools: {mine: {tool: pay, args: {amount: 10}}}\nnodes: {a: {tool: mine}}")
    assert (problem.code, problem.hint) == ("denied", "too much")
    report = shop.run("nodes: {a: {foreach: [9, 10], tool: pay, args: {amount: $<item>}, on_failure: degrade}}")
    assert (states(report)["a[1]"], report.nodes["a[1]"].error["kind"], shop.calls("pay")) == ("failed", "policy", [9])


@pytest.mark.parametrize(("region", "status"), [("eu", "success"), ("us", "failed")])
@pytest.mark.parametrize("when", ["target.args.to | default('') != 'eu'", "target.args.to | default('') == 'us'"])
def test_a_deny_judges_a_default_that_only_the_run_knows(shop, project, monkeypatch, when, region, status):
    monkeypatch.setenv("REGION", region)
    project.write("yamldag.yaml", "tools: {send: {params: {to: {type: string, default: $<env.REGION>}}, tool: step}}")
    shop.rule("risk", f"match: {{tool: send}}\nwhen: {when}\ndeny: it stays here")
    assert states(shop.run("nodes: {a: {tool: send}}")) == {"a": status}


def test_a_deny_judges_a_path_as_the_tool_gets_it(shop, project):
    project.write("yamldag.yaml", "tools: {send: {params: {file: {type: string, format: path}}, tool: step}}")
    shop.rule("risk", "match: {tool: send}\nwhen: \"'private/' in target.args.file\"\ndeny: it stays here")
    project.write("private/child.yaml", "nodes: {a: {tool: send, args: {file: list.csv}}}")
    assert states(shop.run("nodes: {kid: {tool: workflow, args: {file: private/child.yaml}}}"))["kid/a"] == "failed"


@pytest.mark.parametrize(
    ("url", "codes"),
    [
        ("https://shop.example/", []),
        ("http://localhost:8000/a", []),
        ("HTTP://shop.example/", ["denied"]),
        ("http://localhost.shop.example/", ["denied"]),
    ],
)
def test_the_shipped_rule_sees_the_url_that_reaches_http(shop, url, codes):
    workflow = "tools: {get: {params: {to: ''}, tool: http, args: {url: $<params.to>}}}\n"
    workflow += f"nodes: {{a: {{tool: get, args: {{to: '{url}'}}}}}}"
    assert shop.codes(workflow, rules=shipped("rules") / "no-plain-http.yaml") == codes


@pytest.mark.parametrize("when", ["", "when: target.args.amount > 1\n"])
def test_set_beats_the_node(shop, when):
    shop.rule("risk", f"match: {{tool: pay}}\n{when}set: {{retry: 0, on_failure: fail_safe, sensitive: true}}")
    workflow = shop.load("nodes: {a: {tool: pay, args: {amount: 5}, retry: 3, on_failure: degrade, fallback: 1}}")
    shop.failing["pay"] = ["transient"]
    assert states(workflow.run()) == {"a": "failed"}
    assert workflow.run().to_dict()["nodes"]["a"]["output"] not in (5, None)


def test_set_idempotent_stops_a_repeat_that_the_author_allowed(shop):
    shop.rule("risk", "match: {tool: pay}\nset: {idempotent: false}")
    shop.failing["pay"] = ["timeout"]
    report = shop.run("nodes: {a: {tool: pay, args: {amount: 5}, idempotent: true}}")
    assert (report.nodes["a"].error["in_doubt"], report.nodes["a"].attempts) == (True, 1)


def test_two_rules_that_set_different_values_are_an_error(shop):
    shop.rule("a", "match: {tool: step}\nset: {timeout: 60}")
    for timeout, codes in [("1m", []), ("2m", ["rule-conflict"])]:
        shop.rule("b", f"match: {{tool: step}}\nset: {{timeout: {timeout}}}")
        assert shop.codes("nodes: {a: {tool: step}}") == codes


def test_max_calls_spans_items_and_children_but_not_retries(shop, project):
    project.write("child.yaml", "nodes: {pay: {tool: pay, args: {amount: 4}}}")
    shop.rule("cap", "match: {tags: payment}\nmax_calls: 3")
    shop.failing["pay"] = ["transient"]
    report = shop.run(THREE.replace("{amount: 1}", "{amount: 1}, retry: {times: 1, delay: 1ms}"))
    assert len(shop.calls("pay") + shop.calls("quote")) == 3
    assert {node.error["kind"] for node in report.nodes.values() if node.error} == {"policy"}


def test_a_call_past_the_cap_leaves_its_once_key_free(shop):
    shop.rule("cap", "match: {tags: payment}\nmax_calls: 2")
    workflow = shop.load("nodes: {a: {foreach: [1, 2, 3, 4], once: $<item>, tool: pay, args: {amount: $<item>}}}")
    assert [workflow.run().status, workflow.run().status] == ["failed", "succeeded"]
    assert sorted(shop.calls("pay")) == [1, 2, 3, 4]


def test_settings_that_clash_only_for_some_arguments_refuse_those_calls(shop):
    shop.rule("risk", "match: {tool: pay}\nset: {timeout: 60}")
    shop.rule("big", "match: {tool: pay}\nwhen: target.args.amount > 1\nset: {timeout: 5}")
    report = shop.run("nodes: {a: {foreach: [1, 2], tool: pay, args: {amount: $<item>}}}")
    assert (report.nodes["a[1]"].error["kind"], shop.calls("pay")) == ("policy", [1])


def test_a_rule_sees_the_values_in_a_script(shop):
    shop.rule("risk", "match: {tool: shell}\nwhen: \"'prod' in target.args.run\"\ndeny: not there")
    report = shop.run("nodes: {a: {foreach: [test, prod], run: echo $<item>}}")
    assert [states(report)[name] for name in ("a[0]", "a[1]")] == ["success", "failed"]


def test_a_rule_cannot_reveal_a_sensitive_output(shop):
    shop.rule("open", "match: {tool: look_up}\nset: {sensitive: false}")
    report = shop.run("nodes: {a: {tool: look_up, sensitive: true}}")
    assert (report.status, report.to_dict()["nodes"]["a"]["output"]) == ("succeeded", "***")


@pytest.mark.parametrize("key", ["cache: 1h", "poll: {for: 1s}"])
def test_a_call_that_a_rule_makes_not_idempotent_takes_no_cache_or_poll(shop, key):
    shop.rule("careful", "match: {tool: look_up}\nset: {idempotent: false}")
    assert shop.codes(f"nodes: {{a: {{tool: look_up, {key}}}}}") == ["rule-conflict"]


def test_a_deny_on_the_id_sees_the_full_id_of_an_item_or_a_childs_node(shop, project):
    shop.rule("no", "match: {tool: step}\nwhen: target.id == 'a'\ndeny: never")
    project.write("child.yaml", "nodes: {a: {tool: step}}")
    assert shop.codes("nodes: {a: {tool: step}}") == ["denied"]
    report = shop.run("nodes: {a: {tool: step, foreach: [1]}, kid: {tool: workflow, args: {file: child.yaml}}}")
    assert report.status == "succeeded"

import pytest


def loop(keys, value="$<item>"):
    return f"nodes:\n  a:\n    tool: value\n    args:\n      value: {value}\n    " + keys.replace("; ", "\n    ")


@pytest.mark.parametrize(
    ("keys", "value", "output"),
    [
        ("foreach: []", "$<item>", []),
        ("foreach: one", "$<item>", ["one"]),
        ("foreach: [null, {k: [1]}]", "$<item>", [None, {"k": [1]}]),
        ("foreach: [3.9, 3.10]", "python$<item>", ["python3.9", "python3.10"]),
        ("foreach: [a, b, c]; when: item != 'b'", "$<this.index>$<item>", ["0a", "2c"]),
        ("foreach: [a, b]; when: item == 'z'", "$<item>", []),
        ("foreach: ['$$<item>', '{{ 1 }}']", "$<item>", ["$<item>", "{{ 1 }}"]),
        ("matrix: {x: [1, 2], y: [a, b]}", "$<item.x>$<item.y>", ["1a", "1b", "2a", "2b"]),
        ("matrix: {x: [1, 2], y: []}", "$<item>", []),
        ("matrix: {x: '$<range(2)>', y: 3.10}", "$<item.x>-$<item.y>", ["0-3.10", "1-3.10"]),
        ("foreach: [1, 0]; on_failure: degrade; fallback: no $<item>", "$<4 // item>", [4, "no 0"]),
        ("foreach: [1, x]; returns: {type: integer}; on_failure: degrade; fallback: 0", "$<item>", [1, 0]),
    ],
)
def test_a_loop_gives_the_list_of_its_items_outputs(run, keys, value, output):
    assert run(loop(keys, value)).nodes["a"].output == output


def test_outputs_keep_input_order_and_each_item_has_its_own_retries(run):
    report = run("""
        nodes:
          a:
            foreach: [{name: x, after: y, flaky: 0}, {name: y, after: "", flaky: 1}]
            retry: {times: 1, delay: 1ms}
            tool: step
            args: {name: $<item.name>, after: $<item.after>, flaky: $<item.flaky>}
    """)
    assert (report.nodes["a"].output, report.nodes["a[0]"].attempts, report.nodes["a[1]"].attempts) == (
        ["x", "y"],
        1,
        2,
    )


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("foreach: $<run.id | lower>", "needs a list"),
        ("foreach: \"$<{'a': 1}>\"", "needs a list"),
        ("matrix: $<[1]>", "mapping of lists"),
        ("matrix: {x: '$<range(1000)>', y: '$<range(1000)>'}", "200,000"),
    ],
)
def test_a_loop_over_the_wrong_thing_names_the_node_and_the_cause(run, keys, words):
    report = run(loop(keys))
    assert report.error.startswith("a failed") and words in report.error


@pytest.mark.parametrize(
    ("keys", "results"),
    [("foreach: [1, 0]", [[1, "success", 4, False], [0, "failed", None, True]]), ("foreach: [1]; when: false", [])],
)
def test_results_can_be_read_whatever_the_loops_state(run, keys, results):
    report = run(loop(keys, "$<4 // item>") + "\n  b: {tool: value, join: always, args: {value: $<a.results>}}")
    assert [[r["item"], r["status"], r["output"], bool(r["error"])] for r in report.nodes["b"].output] == results

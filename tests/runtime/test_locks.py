"""`lock` and shared pools. Runs in threads stand for those of one server; the others are processes."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.contention import compete_for_lock, compete_for_pool
from support.project import finish, states, wait_until

import yamldag

TURN = "echo in >> log; sleep 0.03; echo out >> log"
HOLD = "echo $<run.id> >> held; until test -e go; do sleep 0.01; done"


@pytest.fixture
def start(project):
    """Starts a workflow in a thread, and returns the future of its report."""
    with ThreadPoolExecutor() as threads:
        yield lambda name, text, **options: threads.submit(yamldag.load(project.write(name, text)).run, **options)
        project.write("go", "")


@pytest.fixture
def holder(project, start):
    """The id of a run that holds the lock `x`, and the one place of the pool `db`, until the file `go` exists."""
    project.write("yamldag.yaml", "pools: {db: {concurrency: 1, shared: true}}")
    start("holder.yaml", f"lock: x\nnodes: {{a: {{pool: db, run: '{HOLD}'}}}}")
    return wait_until(lambda: project.lines("held"))[0]


def test_processes_get_a_lock_in_order_and_one_at_a_time_despite_kills(project):
    compete_for_lock(project, sys.executable, 4)


def test_processes_stay_within_a_shared_pool_despite_kills(project):
    compete_for_pool(project, sys.executable, 3, items=2, places=2)


@pytest.mark.parametrize("outer", ["", "lock: x\n"])
def test_parallel_nodes_and_items_take_turns_also_inside_a_holder(project, outer):
    project.write("child.yaml", f"lock: x\nnodes: {{a: {{lock: x, run: '{TURN}'}}}}")
    nodes = (
        f"a: {{lock: x, foreach: [1, 2], run: '{TURN}'}}, b: {{lock: x, tool: workflow, args: {{file: child.yaml}}}}"
    )
    assert project.run(f"{outer}nodes: {{{nodes}}}").status == "succeeded"
    assert project.lines("log") == ["in", "out"] * 3


@pytest.mark.parametrize("control", ["lock: x", "pool: db"])
def test_a_waiter_takes_no_slot_and_its_timeout_does_not_run(project, start, holder, control):
    text = f"""
        nodes:
          a: {{{control}, timeout: 0.3s, estimate: 1h, tool: value, args: {{value: 1}}}}
          b: {{run: sleep 0.35; touch go}}
        """
    report = start("w.yaml", text, concurrency=1).result()
    assert report.status == "succeeded"
    assert report.nodes["a"].start > report.nodes["b"].start
    if control == "lock: x":
        assert report.to_dict()["notices"] == [f"a waits for the lock 'x', held by run {holder}"]


def test_a_wait_inside_a_child_does_not_count_toward_its_timeout(project, holder):
    project.write("child.yaml", "nodes: {a: {lock: x, tool: value, args: {value: 1}}}")
    text = "nodes: {c: {timeout: 0.2s, tool: workflow, args: {file: child.yaml}}, b: {run: sleep 0.3; touch go}}"
    assert project.run(text).status == "succeeded"


def test_a_child_still_times_out_while_its_own_node_holds_the_lock(project):
    project.write("child.yaml", "nodes: {a: {lock: x, foreach: [1, 2], idempotent: true, run: sleep 30}}")
    report = project.run("nodes: {c: {timeout: 0.1s, tool: workflow, args: {file: child.yaml}}}")
    assert report.nodes["c"].error["kind"] == "timeout"


def test_a_run_that_never_gets_its_lock_runs_nothing_and_can_be_resumed(project, holder):
    report = project.run("lock: x\ntimeout: 0.3s\nnodes: {a: {run: echo a >> log}}\nfinally: {f: {run: echo f >> log}}")
    assert (report.status, states(report), project.lines("log")) == ("failed", {"a": "canceled"}, [])
    project.write("go", "")
    assert (project.cli("resume", report.run_id).code, project.lines("log")) == (0, ["a", "f"])


@pytest.mark.parametrize("control", ["lock: x", "pool: db"])
def test_stop_keeps_a_waiter_from_starting(project, holder, control):
    text = f"nodes: {{a: {{{control}, run: echo a >> log}}, b: {{on_failure: stop, run: touch b; exit 1}}}}"
    with ThreadPoolExecutor() as threads:
        report = threads.submit(project.run, text)
        wait_until(lambda: (project.root / "b").exists())
        time.sleep(0.2)
        project.write("go", "")
    assert (states(report.result())["a"], project.lines("log")) == ("canceled", [])


def test_a_lock_is_released_for_an_approval_and_covers_the_clean_up_of_a_cancel(project, start):
    waiting = project.run("""
        lock: x
        nodes:
          a: {run: echo a >> log, undo: echo undo >> log}
          ok: {tool: approval, needs: a}
        finally:
          f: {run: echo f >> log}
        """)
    start("holder.yaml", f"lock: x\nnodes: {{a: {{run: '{HOLD}; echo other >> log'}}}}")
    [other] = wait_until(lambda: project.lines("held"))
    cancel = project.start("cancel", waiting.run_id)
    wait_until(lambda: f"held by run {other}" in project.cli("show", waiting.run_id).text)
    project.write("go", "")
    finish(cancel)
    assert project.lines("log") == ["a", "other", "undo", "f"]


def test_an_undo_takes_the_lock_of_its_node(project):
    text = f"nodes: {{a: {{lock: x, foreach: [1, 2], run: 'true', undo: '{TURN}'}}, b: {{needs: a, run: exit 1}}}}"
    assert (states(project.run(text))["a"], project.lines("log")) == ("undone", ["in", "out"] * 2)


def crossed(first, second):
    meet = f"touch {first}; until test -e {second}; do sleep 0.01; done"
    return f"lock: {first}\nnodes: {{a: {{run: '{meet}'}}, b: {{needs: a, lock: {second}, run: 'true'}}}}"


def test_a_deadlock_between_runs_fails_one_waiter(start):
    futures = [start("p.yaml", crossed("p", "q")), start("q.yaml", crossed("q", "p"))]
    winner, loser = sorted((each.result() for each in futures), key=lambda report: report.exit_code)
    assert (winner.status, loser.nodes["b"].error["kind"]) == ("succeeded", "conflict")
    assert f"is held by run {winner.run_id}, which waits" in loser.nodes["b"].error["message"]


def test_a_deadlock_through_a_once_key_fails_one_waiter(project, start):
    child = crossed("p", "x").replace("lock: p\n", "")
    project.write("child.yaml", child)
    call = "{once: k, tool: workflow, args: {file: child.yaml}"
    other = crossed("x", "p").replace("{needs: a, lock: p, run: 'true'", call + ", needs: a")
    futures = [start("p.yaml", f"name: w\nnodes: {{b: {call}}}}}"), start("q.yaml", f"name: w\n{other}")]
    assert [("deadlock" in (each.result().error or "")) for each in futures].count(True) == 1


def test_a_killed_run_holds_a_lock_until_its_commands_are_gone(project):
    linger = "trap 'sleep 0.3; echo gone >> log; exit' TERM; echo in >> log; until test -e go; do sleep 0.01; done"
    project.write(
        "k.yaml", f'nodes: {{a: {{run: "true"}}, b: {{needs: a, lock: x, idempotent: true, run: "{linger}"}}}}'
    )
    killed = project.start("run", "k.yaml")
    wait_until(lambda: project.lines("log"))
    killed.kill()
    project.run("lock: x\nnodes: {a: {run: echo next >> log; touch go}}")
    assert project.lines("log") == ["in", "gone", "next"]


@pytest.mark.parametrize(
    "op",
    [
        {"op": "remove", "id": "bill"},
        {"op": "update", "id": "bill", "node": {"lock": "y"}},
        {"op": "add", "id": "copy", "node": {"tool": "pay", "args": {"name": "other"}}},
    ],
)
def test_a_model_cannot_get_round_a_lock(project, bank, op):
    problems = []

    async def planner(request):
        problems.extend(request.problems)
        return None if problems else {"ops": [op]}

    text = "planner: {tools: [pay], prompt: Go.}\nnodes: {bill: {tool: pay, lock: x, args: {name: acme}}}"
    project.run(text, tools=bank.tools, planner=planner)
    assert "lock" in problems[0] and bank.paid == ["acme"]


def test_a_deadlock_within_a_run_fails_one_waiter(project):
    project.write("p.yaml", crossed("p", "q"))
    project.write("q.yaml", crossed("q", "p"))
    report = project.run(
        "nodes: {p: {tool: workflow, args: {file: p.yaml}}, q: {tool: workflow, args: {file: q.yaml}}}"
    )
    assert sorted(states(report)[name] for name in "pq") == ["failed", "success"]
    assert "deadlock: the lock" in report.error


def test_a_sensitive_name_is_neither_shown_nor_stored(project, monkeypatch):
    monkeypatch.setenv("ACCOUNT", "account-4711")
    text = "secrets: [ACCOUNT]\nnodes: {a: {lock: $<secrets.ACCOUNT | upper>, foreach: [1, 2], run: 'true'}}"
    assert "the lock '***'" in project.run(text).to_dict()["notices"][0]
    assert not [each for each in project.root.glob(".yamldag/*.db*") if b"ACCOUNT-4711" in each.read_bytes()]


def test_a_shared_rate_carries_over_to_the_next_run(project):
    project.write("yamldag.yaml", "pools: {api: {rate: 1/h, shared: true}}")
    text = "timeout: 0.3s\nnodes: {a: {pool: api, tool: value, args: {value: 1}}}"
    assert [states(project.run(text, journal=False))["a"] for _ in range(2)] == ["success", "canceled"]


def test_a_check_and_its_call_share_one_place_across_runs(project, start):
    project.write("yamldag.yaml", "pools: {db: {concurrency: 1, shared: true}}")
    project.write("rules/r.yaml", "match: {id: a}\ncheck: {pool: db, run: echo check >> ../log; sleep 0.05}")
    text = "nodes: {a: {pool: db, foreach: [1, 2], run: echo call >> log}}"
    assert [each.result().exit_code for each in [start("p.yaml", text), start("q.yaml", text)]] == [0, 0]
    assert project.lines("log") == ["check", "call"] * 4


@pytest.mark.parametrize("name", ["$<[1]>", "$<''>", "$<none>"])
def test_a_lock_needs_a_name(project, name):
    for text in (f'lock: "{name}"\nnodes: {{a: {{run: touch a}}}}', f'nodes: {{a: {{lock: "{name}", run: touch a}}}}'):
        assert "lock needs a name" in project.run(text).error
    assert not (project.root / "a").exists()


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("pools: {p: {concurrency: 1, shared: true}}\nnodes: {a: {run: make, pool: p}}", "key-not-allowed"),
        ("nodes: {a: {run: make, lock: true}}", "wrong-type"),
        ("lock: $<a.output>\nnodes: {a: {run: make}}", "unknown-node"),
    ],
)
def test_mistakes_are_reported(project, text, code):
    assert [each.code for each in project.problems(text)] == [code]

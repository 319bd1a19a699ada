import pytest

OK = "{tool: value, args: {value: 1}"
BAD = "{tool: assert, args: {that: false}"
DOUBTFUL = "{tool: step, args: {name: x, hang: true}, timeout: 5ms"
CHILD = "{tool: workflow, args: {file: broken.yaml}"
CASES = {
    "skips": (f"nodes: {{a: {OK}, when: false}}}}", "succeeded", 0),
    "a lone failure": (f"nodes: {{a: {BAD}}}}}", "failed", 1),
    "one branch is left": (f"nodes: {{a: {BAD}}}, b: {OK}}}}}", "partial_success", 3),
    "no last node is left": (f"nodes: {{a: {OK}}}, b: {BAD}, needs: a}}}}", "failed", 1),
    "a handled failure": (f"nodes: {{a: {BAD}}}, b: {OK}, needs: a, join: any_failed}}}}", "partial_success", 3),
    "a failure and a skip": (f"nodes: {{a: {BAD}}}, b: {OK}, when: false}}}}", "failed", 1),
    "degraded": (f"nodes: {{a: {BAD}, on_failure: degrade, fallback: 0}}}}", "partial_success", 0),
    "degraded in doubt": (f"nodes: {{a: {DOUBTFUL}, on_failure: degrade, fallback: 0}}}}", "partial_success", 3),
    "degraded items": (f"nodes: {{a: {BAD}, foreach: [1], on_failure: degrade, fallback: 0}}}}", "partial_success", 0),
    "a degraded child": (f"nodes: {{a: {CHILD}, on_failure: degrade, fallback: 0}}}}", "partial_success", 0),
    "stop": (f"nodes: {{a: {OK}}}, b: {BAD}, on_failure: stop}}}}", "failed", 1),
    "stop by default": (f"defaults: {{on_failure: stop}}\nnodes: {{a: {OK}}}, b: {BAD}}}}}", "failed", 1),
    "timeout": (f"timeout: 20ms\nnodes: {{a: {OK}}}, b: {{tool: sleep, args: {{for: 1h}}}}}}", "failed", 1),
    "a lost output": (f"nodes: {{a: {BAD}}}, b: {OK}}}}}\noutputs: {{x: '$<a.output>'}}", "failed", 1),
    "a skipped output": (f"nodes: {{a: {OK}, when: false}}}}\noutputs: {{x: '$<a.output>'}}", "succeeded", 0),
    "finally fails": (f"nodes: {{a: {OK}}}}}\nfinally: {{z: {BAD}}}}}", "partial_success", 3),
    "finally can't save it": (f"nodes: {{a: {BAD}}}}}\nfinally: {{z: {OK}}}}}", "failed", 1),
}


@pytest.mark.parametrize(("workflow", "status", "code"), CASES.values(), ids=CASES)
def test_a_run_ends_with_its_status_and_exit_code(project, run, workflow, status, code):
    project.write("broken.yaml", f"nodes: {{inner: {BAD}}}}}")
    report = run(workflow)
    assert (report.status, report.exit_code) == (status, code)
    assert (report.error is None) == (status == "succeeded")

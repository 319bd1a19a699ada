import pytest

import yamldag


def hint_for(typed, count):
    nodes = {name: {"run": "true"} for name in [*(f"load_{number}" for number in range(count)), "send_report"]}
    with pytest.raises(yamldag.InvalidWorkflow) as refusal:
        yamldag.load({"nodes": {**nodes, "a": {"run": f"echo $<{typed}.output>"}, "b": {"run": "ls", "needs": typed}}})
    (hint,) = {found.hint for found in refusal.value.diagnostics}
    return hint


@pytest.mark.parametrize("count", [5, 100, 1100])
@pytest.mark.parametrize("typed", ["send_reprot", "sendreport", "send_repport", "Send_Report", "tend_report"])
def test_one_slip_is_recognised_among_any_number_of_names(project, typed, count):
    assert hint_for(typed, count) == "did you mean 'send_report'?"


def test_several_slips_are_recognised_among_hundreds_of_names(project):
    assert hint_for("snd_reprt", 500) == "did you mean 'send_report'?"


def test_a_list_of_names_is_complete_or_names_the_command_that_gives_it(project):
    assert hint_for("zebra", 30).endswith("load_29, send_report, a, b")
    assert hint_for("zebra", 1100) == "`yamldag graph` lists the 1,103 nodes"

"""The command under cron, a daemon or a pipeline: closed streams, a bare locale, few open files, a deleted folder."""

import os
import shlex
import subprocess

import pytest
from support.http_server import Answer, HttpServer
from support.project import COMMAND, PATIENCE, Result

MARKS = """
inputs: {word: é}
nodes:
  write: {run: "echo noise >&2; echo $<inputs.word> | tee 'mön fil'"}
  speak: {tool: python, args: {call: "builtins:print"}}
outputs: {word: $<write.output>}
"""
FAILS = "nodes: {bad: {run: echo broken >&2; exit 3}}"


def shell(project, script):
    script = f'yamldag() {{ {shlex.join(COMMAND)} "$@"; }}; {script}'
    done = subprocess.run(["bash", "-c", script], cwd=project.root, capture_output=True, text=True, timeout=PATIENCE)
    assert "Traceback" not in done.stderr, done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


needs_a_full_disk = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full")


@pytest.mark.parametrize(
    "streams", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-", pytest.param("2>/dev/full", marks=needs_a_full_disk)]
)
def test_a_run_needs_no_standard_stream(project, streams):
    project.write("w.yaml", MARKS)
    assert shell(project, f"yamldag run w.yaml {streams}").code == 0
    assert project.lines("mön fil") == ["é"]


@needs_a_full_disk
def test_results_that_cannot_be_written_are_an_error(project):
    result = shell(project, "yamldag schema >/dev/full")
    assert (result.code, result.err) == (1, "error: the command could not finish: no space left on device\n")


@pytest.mark.parametrize("locale", ["LC_ALL=C", "LC_ALL=C PYTHONUTF8=0 PYTHONCOERCECLOCALE=0"])
def test_accents_survive_a_c_locale(project, locale):
    project.write("un été/é.yaml", MARKS)
    assert shell(project, f"{locale} yamldag run 'un été/é.yaml' -i word=ü").out == "ü\n"
    assert project.lines("un été/mön fil") == ["ü"]


def test_a_deleted_current_folder_matters_only_to_what_starts_from_it(project):
    path = shlex.quote(str(project.write("w.yaml", FAILS)))
    leave = "mkdir gone; cd gone; rmdir ../gone"
    assert "yamldag resume" in shell(project, f"{leave}; yamldag run {path}").err
    assert "the current folder has been deleted" in shell(project, f"{leave}; yamldag runs").err


def test_a_deleted_workflow_folder_is_not_made_again(project):
    project.write(
        "sub/w.yaml", "nodes: {a: {run: rm -r ../sub}, b: {needs: a, tool: file.write, args: {path: f, content: x}}}"
    )
    assert "is gone" in project.cli("run", "sub/w.yaml", "--no-journal").err
    assert not (project.root / "sub").exists()


def test_calls_wait_for_descriptors_under_a_low_limit_on_open_files(project):
    with HttpServer({"POST /": Answer(delay=0.05)}) as server:
        project.write(
            "w.yaml",
            f"""
            nodes:
              wait: {{foreach: $<range(40)>, run: sleep 0.05}}
              post: {{foreach: $<range(70)>, tool: http, args: {{url: "{server.url}/", method: POST}}}}
            """,
        )
        result = shell(project, "ulimit -n 64; yamldag run w.yaml -j 200 -q")
        assert (result.code, result.err, len(server.requests_to("/"))) == (0, "", 70)


def test_a_call_that_waits_for_descriptors_is_canceled_before_it_starts(project):
    project.write("w.yaml", "{timeout: 300ms, nodes: {wait: {foreach: $<range(30)>, run: sleep 30}}}")
    nodes = shell(project, "ulimit -n 64; yamldag run w.yaml -j 30 --json").json["nodes"]
    assert (nodes["wait[29]"]["status"], nodes["wait[29]"]["attempts"]) == ("canceled", 0)


def test_a_soft_limit_is_raised_as_far_as_the_run_needs(project):
    project.write("w.yaml", "{nodes: {limit: {run: ulimit -n}}, outputs: {limit: $<limit.output>}}")
    assert shell(project, "ulimit -Sn 64; yamldag run w.yaml -j 20").out == "184\n"
    assert shell(project, "ulimit -Sn 200; yamldag run w.yaml -j 20").out == "200\n"


def test_a_quiet_run_prints_only_failures(project):
    project.write("good.yaml", "nodes: {fine: {run: echo noise >&2}}")
    project.write("bad.yaml", FAILS)
    assert project.cli("run", "good.yaml", "-q").text == ""
    for result in (project.cli("run", "bad.yaml", "-q"), project.cli("resume", "last", "-q")):
        assert (result.code, "broken" in result.err, "started" in result.err) == (1, True, False)


def test_a_run_that_failed_only_in_its_outputs_points_to_reload(project):
    project.write("w.yaml", "{nodes: {a: {run: echo 1}}, outputs: {n: $<a.output | from_json | first>}}")
    assert project.cli("run", "w.yaml").err.endswith(" --reload\n")
    project.write("w.yaml", "{nodes: {a: {run: echo 1}}, outputs: {n: $<a.output>}}")
    assert project.cli("resume", "last", "--reload").out == "1\n"

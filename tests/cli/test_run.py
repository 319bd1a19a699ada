import pytest

import yamldag

TYPED = """
inputs:
  n: {type: integer}
  flag: false
  label: "0"
  hosts: {type: array, items: {type: string}, default: []}
  day: {type: string, format: date, default: 2027-01-02}
  ratio: 0.5
nodes:
  a: {run: touch ran}
outputs:
  all: $<inputs>
"""
CHAIN = """
nodes:
  a: {run: echo a >> ran}
  b: {run: echo b >> ran, needs: a}
  c: {run: echo c >> ran}
finally:
  z: {run: echo z >> ran}
"""


def test_inputs_are_converted_by_their_types_and_the_command_line_overrides_the_file(project):
    project.write("w.yaml", TYPED)
    project.write("in.json", '{"n": 1, "ratio": 2}')
    pairs = ["n=5", "flag=yes", "label=007=x", "hosts=[a, 1]"]
    result = project.cli("run", "w.yaml", "--inputs", "in.json", *(f"-i{pair}" for pair in pairs))
    given = {"n": 5, "flag": True, "label": "007=x", "hosts": ["a", "1"], "day": "2027-01-02", "ratio": 2}
    assert (result.code, result.json) == (0, {"all": given})


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("w.yaml", "required"),
        ("w.yaml -i n=five", "five"),
        ("w.yaml -i n=1 -i day=2027-02-30", "date"),
        ("w.yaml -i n=1 -i ratio=nan", "ratio"),
        ("w.yaml -i n=1 -i flg=1", "flag"),
        ("w.yaml --inputs gone.json", "gone.json"),
        ("w.yaml -i n=1 -j 0", "-j"),
        ("w.yaml -i n=1 --only b", "no node 'b'"),
        ("w.yml", "w.yaml"),
    ],
)
def test_a_wrong_command_line_is_refused_and_nothing_runs(project, words, cause):
    project.write("w.yaml", TYPED)
    result = project.cli("run", *words.split())
    assert (result.code, result.out, (project.root / "ran").exists()) == (2, "", False)
    assert cause in result.err


def test_a_path_input_starts_from_the_callers_folder_and_a_template_is_found_by_name(project):
    project.write("yamldag.yaml", "")
    project.write("elsewhere/note", "größe\n")
    project.write("templates/w.yaml", """
        inputs: {file: {type: string, format: path}}
        nodes: {a: {tool: file.read, args: {path: $<inputs.file>}}}
        outputs: {text: $<a.output>}
    """)  # fmt: skip
    assert project.cli("run", "w.yaml", "-i", "file=note", cwd="elsewhere", env={"LC_ALL": "C"}).out == "größe\n"


def test_only_runs_a_node_with_what_it_needs_and_finally(project):
    project.write("w.yaml", CHAIN)
    result = project.cli("run", "w.yaml", "--only", "b", "--json")
    assert (result.code, result.json["nodes"]["c"]["status"], project.lines("ran")) == (0, "skipped", ["a", "b", "z"])


def test_a_dry_run_shows_the_plan_and_leaves_no_trace(project):
    project.write("w.yaml", CHAIN)
    result = project.cli("run", "w.yaml", "--dry-run")
    assert (result.code, [path.name for path in project.root.iterdir()]) == (0, ["w.yaml"])
    assert "a -> b" in result.out


def test_the_report_goes_to_standard_output_and_plain_progress_to_standard_error(project):
    project.write("w.yaml", CHAIN.replace("echo c >> ran", "echo disk is full >&2; exit 9"))
    result = project.cli("run", "w.yaml", "--json")
    report = result.json
    assert (result.code, report["workflow"], report["patches"], report["answer"]) == (3, "w", [], None)
    assert set(report["nodes"]["z"]) >= {"status", "output", "error", "reason", "attempts", "start", "end", "origin"}
    assert set(report["nodes"]["c"]["error"]) == {"kind", "message", "code", "in_doubt"}
    assert set(report["timing"]) == {"wall", "work", "span", "critical_path"}
    assert "disk is full" in result.err and "critical path" in result.err and "\x1b" not in result.err


def test_a_secret_reaches_neither_the_screen_nor_the_private_state_folder(project):
    project.write("w.yaml", """
        secrets: [TOKEN]
        nodes:
          a: {run: 'echo $TOKEN >&2; seq 300000; echo $TOKEN'}
        outputs:
          text: key=$<secrets.TOKEN>
    """)  # fmt: skip
    missing = project.cli("run", "w.yaml")
    assert missing.code == 2 and "TOKEN" in missing.err
    result = project.cli("run", "w.yaml", env={"TOKEN": "orchid-lantern"})
    state = project.root / ".yamldag"
    assert result.out.startswith("key=") and "orchid" not in result.text
    assert not any(b"orchid" in path.read_bytes() for path in state.rglob("*") if path.is_file())
    assert (state.stat().st_mode & 0o077, project.lines(".yamldag/.gitignore")[-1]) == (0, "*")


@pytest.mark.parametrize("pipe", ["stdout", "stderr"])
def test_a_closed_pipe_does_not_cut_a_run_short(project, pipe):
    project.write("w.yaml", CHAIN + "outputs: {n: $<range(50000)>}")
    process = project.start("run", "w.yaml")
    getattr(process, pipe).close()
    other = (process.stderr if pipe == "stdout" else process.stdout).read()
    assert (process.wait(), len(project.lines("ran"))) == (141 if pipe == "stdout" else 0, 4)
    assert "BrokenPipe" not in other


def test_version(project):
    assert project.cli("--version").out == f"yamldag {yamldag.__version__}\n"

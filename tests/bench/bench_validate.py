"""200 files of 20 nodes, whole processes. The peer is check-jsonschema"""

from measure import YAMLDAG, command, median_seconds, peer_program, row, scratch_folder

FILES, STAGES = 200, 5
STAGE = """\
  fetch{n}:
    tool: http
    timeout: 30s
    args:
      url: https://shop.example/{file}/{n}?day=$<inputs.day>
  count{n}:
    run: grep -c part-{file} $<fetch{n}.output.body>
    retry: 2
  summary{n}:
    tool: value
    when: fetch{n}.output.status == 200
    args:
      value: $<count{n}.output | int>
  save{n}:
    tool: file.write
    args:
      path: out/{file}-{n}.json
      content: $<summary{n}.output>
"""


def workflow(file):
    return "inputs:\n  day: today\nnodes:\n" + "".join(STAGE.format(file=file, n=n) for n in range(STAGES))


def main():
    with scratch_folder() as folder:
        names = [f"w{file}.yaml" for file in range(FILES)]
        for file, name in enumerate(names):
            (folder / name).write_text(workflow(file))
        (folder / "schema.json").write_text(command(YAMLDAG, "schema").out)
        ours = median_seconds(lambda: command(YAMLDAG, "validate", "--strict"))
        row("yamldag validate", f"{ours:.2f} s")
        if peer := peer_program("check-jsonschema"):
            theirs = median_seconds(lambda: command(peer, "--schemafile", "schema.json", *names), 3)
            row("check-jsonschema with `yamldag schema`", f"{theirs:.2f} s", f"{theirs / ours:.1f} times")
        else:
            row("check-jsonschema", "skipped: `make bench` installs it")

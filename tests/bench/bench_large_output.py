"""A 200 MB output passes between two shell nodes, with the runner under 150 MB of memory"""

from measure import YAMLDAG, command, row, scratch_folder

SIZE = 200_000_000
SOURCES = {
    "text": f"head -c {SIZE} < <(yes 'a line of an export, of no great length.')",
    "bytes": f"head -c {SIZE} /dev/urandom",
}
WORKFLOW = """\
nodes:
  make:
    run: {source}
  count:
    run: wc -c
    args:
      stdin: $<make.output>
outputs:
  size: $<count.output>
"""


def main():
    for kind, source in SOURCES.items():
        with scratch_folder() as folder:
            (folder / "w.yaml").write_text(WORKFLOW.format(source=source))
            usage = command(YAMLDAG, "run", "w.yaml")
            assert int(usage.out) == SIZE
            row(f"200 MB of {kind}", f"{usage.seconds:.2f} s", f"{usage.peak_mib:.0f} MiB")

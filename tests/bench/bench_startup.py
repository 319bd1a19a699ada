"""whole processes, the median of 15"""

import sys

from measure import YAMLDAG, command, median_seconds, row, scratch_folder


def main():
    with scratch_folder() as folder:
        (folder / "one.yaml").write_text("nodes:\n  hello:\n    run: echo hello\n")
        command(YAMLDAG, "init", "demo")
        cases = {
            "python -c pass": [sys.executable, "-c", "pass"],
            "yamldag --version": [YAMLDAG, "--version"],
            "validate, one node": [YAMLDAG, "validate", "one.yaml"],
            "run, one shell node": [YAMLDAG, "run", "one.yaml"],
            "run, the daily report": [YAMLDAG, "run", "demo/templates/daily_report.yaml"],
        }
        for label, words in cases.items():
            row(label, f"{median_seconds(lambda words=words: command(*words), 15) * 1000:.0f} ms")

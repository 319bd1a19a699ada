import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest
from support.project import COMMAND

WORKFLOW = """
nodes:
  quick: {run: 'echo out of paper >&2; exit 1'}
  gated: {run: 'until test -e gate; do sleep 0.01; done', timeout: 20s}
"""


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_shows_what_is_running_and_then_a_summary(project, no_color):
    project.write("w.yaml", WORKFLOW)
    screen, terminal = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": no_color}
    shown = b""
    with subprocess.Popen([*COMMAND, "run", "w.yaml"], stdout=terminal, stderr=terminal, env=env) as process:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as reader, suppress(OSError):
            while data := reader.read(4096):
                shown += data
                if b"1/2 done" in shown:
                    project.write("gate", "")
    text = shown.decode()
    assert process.returncode == 3
    assert "out of paper" in text and "critical path" in text
    assert bool(re.search(r"\x1b\[[\d;]*3\dm", text)) == (not no_color)
    assert text.rfind("\x1b[?25h") > text.rfind("\x1b[?25l"), "the cursor is left hidden"

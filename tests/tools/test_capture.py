"""On the command line, nothing that a function prints reaches standard output."""

import pytest

SECRET = "hunter2-very-secret"
WORKFLOW = """
    secrets: [TOKEN]
    nodes:
      n:
        tool: python
        timeout: {timeout}
        on_failure: degrade
        fallback: result
        args:
          call: job:f
          process: {process}
          with:
            token: $<secrets.TOKEN>
      after:
        needs: n
        run: touch after; sleep {pause}
    outputs:
      out: $<n.output>
"""
WAYS = [
    "print(token); print(token, file=sys.stderr)",
    "[print(letter, end='', flush=True) for letter in token]",
    "sys.stdout.buffer.write(token.encode())",
    "os.write(1, token.encode()); os.write(2, token.encode())",
    "sys.__stdout__.write(token)",
    "subprocess.run(['echo', token]); subprocess.run(['echo', token], stdout=sys.stdout)",
    "threading.Thread(target=print, args=[token]).start()",
    "atexit.register(print, token)",
    "logging.warning(token)",
    "sys.stdout = io.TextIOWrapper(sys.stdout.detach()); print(token)",
    "print(token); sys.stdout.close()",
    "assert sys.stdin.read() == ''",
]


def run(project, body, process=False, timeout="30s", kind="def", pause=0):
    imports = "import atexit, io, logging, os, subprocess, sys, threading, time\nprint('importing')"
    project.write("job.py", f"{imports}\n{kind} f(token):\n    {body}\n    return 'result'\n")
    project.write("w.yaml", WORKFLOW.format(process=process, timeout=timeout, pause=pause))
    result = project.cli("run", "w.yaml", env={"TOKEN": SECRET})
    assert SECRET not in result.err
    return result


# The last three change or read a standard stream, so each needs its own run.
@pytest.mark.parametrize("body", ["; ".join(WAYS[:-3]), *WAYS[-3:]], ids=["writes", "replaces", "closes", "reads"])
def test_standard_output_holds_only_the_outputs(project, body):
    result = run(project, body, pause=0.02)
    assert (result.code, result.out) == (0, "result\n")
    assert "degraded" not in result.err


@pytest.mark.parametrize(("process", "kind"), [(True, "def"), (False, "async def")])
def test_the_same_in_a_process_and_on_the_loop(project, process, kind):
    result = run(project, "; ".join(WAYS[:6]), process, kind=kind)
    assert (result.code, result.out) == (0, "result\n")
    assert "degraded" not in result.err


def test_a_thread_that_prints_after_its_timeout(project):
    body = "while True: print(token); os.write(1, token.encode()); time.sleep(0.001)"
    result = run(project, body, timeout="300ms", pause=0.1)
    assert (result.code, result.out) == (3, "result\n")

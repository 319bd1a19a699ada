"""llama.cpp on loopback, for as long as an evaluation needs it."""

import socket
import subprocess
import time
from contextlib import contextmanager
from http.client import HTTPConnection

PATIENCE = 120
# Greedy sampling makes a result repeatable, and the limit on length ends an answer that loops.
SETTINGS = "--host 127.0.0.1 --ctx-size 4096 --parallel 1 --temp 0 --n-predict 200 --offline --no-ui"


@contextmanager
def llama_server(folder, threads):
    """Yields the variables that point yamldag at it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [folder / "llama/bin/llama-server", "--model", folder / "smol.gguf", *SETTINGS.split()]
    command += ["--port", str(port), "--threads", str(threads)]
    with (folder / "server.log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + PATIENCE
            while not _is_ready(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"llama-server did not start; see {log.name}")
                time.sleep(0.2)
            yield {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "OPENAI_API_KEY": "", "no_proxy": "127.0.0.1"}
        finally:
            server.terminate()


def _is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()

"""A real Dask scheduler and worker processes on loopback."""

import json
import os
import subprocess
import sys

from support.project import wait_until

DASK = [sys.executable, "-m", "dask"]


class Cluster:
    def __init__(self, folder, tls=None):
        """`tls` holds Dask's settings for it, as variables."""
        self._folder = folder
        self._env = {**os.environ, **(tls or {})}
        self._protocol = ["--protocol", "tls" if tls else "tcp"]
        self.workers = []
        file = folder / "scheduler.json"
        options = ["--port", "0", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
        (folder / "bare").mkdir()
        (folder / "bare/yamldag.py").write_text("raise ModuleNotFoundError(\"No module named 'yamldag'\")")
        self.without_yamldag = {"PYTHONPATH": str(folder / "bare")}
        self.scheduler = self._start("scheduler", *options, env=self.without_yamldag)
        self.address = json.loads(
            wait_until(lambda: file.exists() and file.read_text().endswith("}") and file.read_text())
        )["address"]

    def _start(self, role, *options, env=None):
        command = [*DASK, role, "--host", "127.0.0.1", "--no-dashboard", *self._protocol, *map(str, options)]
        with (self._folder / f"{role}{len(self.workers)}.log").open("w") as log:
            return subprocess.Popen(command, cwd=self._folder, env={**self._env, **(env or {})}, stdout=log, stderr=log)

    def add_workers(self, *labels, threads=4, env=None):
        """One for each label, which its calls can read as $LABEL."""
        first = len(self.workers)
        for label in labels:
            options = [
                self.address,
                "--no-nanny",
                "--dashboard-address",
                "127.0.0.1:0",
                "--nthreads",
                threads,
                "--resources",
                f"{label}=100",
            ]
            self.workers.append(self._start("worker", *options, env={"LABEL": label, **(env or {})}))
        for number in range(first, len(self.workers)):
            wait_until(lambda number=number: "Registered to" in (self._folder / f"worker{number}.log").read_text())

    def logs(self):
        return "".join(path.read_text() for path in self._folder.glob("*.log"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()

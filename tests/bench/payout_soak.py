"""Kills real payouts 1,000 times, and checks that `confirm` gets each invoice paid exactly once with no person asked.

Run it as `python tests/bench/payout_soak.py [KILLS]`. The bank can be asked by key, but pays every request.
"""

import json
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

from yamldag.core.errors import DIED
from yamldag.record.folder import StateFolder
from yamldag.record.reader import Reader

KILLS = 1000
ITEMS = 200
PAYOUTS_AT_ONCE = 2
# A process is killed during one of its first so many requests, which may be a payment or a look-up.
REQUESTS_BEFORE_KILL = 24
# The share of payments whose connection the bank drops in a live run, before or after paying.
DROPPED = 0.02
PATIENCE = 120
WORKFLOW = """
concurrency: 8
tools:
  transfer:
    params: {invoice: {type: integer}}
    ONCE
    tool: http
    args: {url: BANK/transfers, json: {invoice: $<params.invoice>}}
    output: $<this.output.body.id>
    retry: {times: 5, delay: 1ms}
    confirm:
      tool: http
      args: {url: BANK/transfers/$<this.key>}
      delay: 150ms
      took_effect: this.output.body.id is not none
      output: $<this.output.body.id>
nodes:
  pay:
    foreach: $<range(ITEMS) | list>
    tool: transfer
    args: {invoice: $<item>}
outputs: {ids: $<pay.output>}
"""


class Bank(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, seed):
        super().__init__(("127.0.0.1", 0), Teller)
        self.random = random.Random(seed)
        self.lock = threading.Lock()
        # The invoice and key of each payment; its position is its id.
        self.payments = []
        self.keys_seen = {}
        # The process to kill, and the number of requests until then.
        self.victim, self.countdown = None, 0

    def next_request(self):
        """Returns this request's random source, and the process that it is to kill, if any."""
        with self.lock:
            self.countdown -= 1
            return random.Random(self.random.random()), self.victim if self.countdown == 0 else None

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class Teller(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            invoice, key = json.loads(body)["invoice"], self.headers["Idempotency-Key"]
        except ValueError:  # Its sender was killed halfway.
            return
        bank = self.server
        chance, victim = bank.next_request()
        bank.keys_seen.setdefault(invoice, set()).add(key)
        is_cut_early = chance.random() < 0.5
        is_dropped = chance.random() < DROPPED
        self._pause(chance, is_cut_early and victim)
        # A request whose sender is already dead may still be paid.
        if is_cut_early and (is_dropped or (victim and chance.random() < 0.5)):
            return
        with bank.lock:
            bank.payments.append((invoice, key))
            number = len(bank.payments) - 1
        self._pause(chance, victim)
        if not is_dropped:
            self._answer(number)

    def do_GET(self):
        chance, victim = self.server.next_request()
        self._pause(chance, victim)
        wanted = self.path.rpartition("/")[2]
        self._answer(next((at for at, (_, key) in enumerate(self.server.payments) if key == wanted), None))

    def _pause(self, chance, victim):
        time.sleep(chance.uniform(0, 0.004))
        if victim:
            victim.kill()

    def _answer(self, number):
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body := json.dumps({"id": number}).encode())))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *args):
        pass


def died_while_live(folder):
    with Reader(StateFolder(folder, {})) as reader:
        run = reader.find("last")
        deadline = time.monotonic() + PATIENCE
        while reader.is_live(run) and time.monotonic() < deadline:
            time.sleep(0.01)
        return reader.find("last").error == DIED


def run_payout(seed, bank, folder):
    """Runs and resumes one payout until it ends by itself. Returns its report and the number of kills."""
    moments, kills, words = random.Random(seed), 0, ["run", "payout.yaml"]
    while True:
        command = [sys.executable, "-m", "yamldag", *words, "--json", "-q"]
        with bank.lock:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            bank.victim = process = subprocess.Popen(command, cwd=folder, text=True, **pipes)
            bank.countdown = moments.randint(1, REQUESTS_BEFORE_KILL)
        try:
            out, err = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
        if process.returncode != -signal.SIGKILL:
            assert process.returncode == 0, f"payout {seed} ended with {process.returncode}:\n{err}"
            return json.loads(out), kills
        kills += died_while_live(folder)
        words = ["resume", "last"]


def check_payout(seed):
    with Bank(seed) as bank, tempfile.TemporaryDirectory() as name:
        threading.Thread(target=bank.serve_forever, daemon=True).start()
        # Without `once`, only the run's own record stands between an invoice and a second payment.
        text = WORKFLOW.replace("ONCE", "once: $<params.invoice>" * (seed % 2)).replace("ITEMS", str(ITEMS))
        (Path(name) / "payout.yaml").write_text(text.replace("BANK", f"http://127.0.0.1:{bank.server_port}"))
        try:
            report, kills = run_payout(seed, bank, Path(name))
        finally:
            bank.shutdown()
    paid = [invoice for invoice, _ in bank.payments]
    assert sorted(paid) == list(range(ITEMS)), f"payout {seed} did not pay each invoice once: {Counter(paid)}"
    assert [paid[number] for number in report["outputs"]["ids"]] == list(range(ITEMS)), f"payout {seed}: wrong ids"
    for invoice in range(ITEMS):
        assert bank.keys_seen[invoice] == {report["nodes"][f"pay[{invoice}]"]["idempotency_key"]}
    settled = [each for node in report["nodes"].values() for each in node.get("settled", ())]
    assert {each["by"] for each in settled} <= {"confirm"}
    found = sum(each["took_effect"] for each in settled)
    return Counter(payouts=1, kills=kills, payments=len(paid), found=found, not_found=len(settled) - found)


def main():
    wanted, began = int(sys.argv[1]) if sys.argv[1:] else KILLS, time.monotonic()
    seeds, totals, lock = count(), Counter(), threading.Lock()

    def work():
        while totals["kills"] < wanted and not totals["failed"]:
            figures = Counter(failed=1)
            try:
                figures = check_payout(next(seeds))
            finally:
                with lock:
                    totals.update(figures)
            print(f"{totals['kills']} kills after {time.monotonic() - began:.0f}s", flush=True)

    with ThreadPoolExecutor() as threads:
        for worker in [threads.submit(work) for _ in range(PAYOUTS_AT_ONCE)]:
            worker.result()
    print(
        f"{totals['kills']:,} kills of live runs over {totals['payouts']} payouts of {ITEMS} invoices: "
        f"{totals['payments']:,} payments, each invoice once. confirm found {totals['found']:,} calls in doubt done "
        f"and {totals['not_found']:,} not done; no person was asked."
    )


if __name__ == "__main__":
    main()

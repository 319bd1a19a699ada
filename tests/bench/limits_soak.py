"""Starts 20 processes at once under one limit, kills some, and checks the limit against what the tool recorded.

Usage: python tests/bench/limits_soak.py
"""

import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from decimal import Decimal
from pathlib import Path

PROCESSES, MAXIMUM, AMOUNT = 20, 100, Decimal("0.70")
FILES = {
    "yamldag.yaml": """
tools:
  charge:
    tags: [payment]
    params: {customer: {type: string}, amount: {type: number}}
    run: echo $<params.customer> $<params.amount> >> paid
""",
    "rules/cap.yaml": f"""
match: {{tags: payment}}
limit: {{sum: target.args.amount, per: target.args.customer, window: 24h, max: {MAXIMUM}}}
""",
    "w.yaml": f"""
nodes:
  pay:
    foreach: $<range(30)>
    tool: charge
    args: {{customer: c$<item % 2>, amount: {AMOUNT}}}
""",
}


def paid_by_customer(kills):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rules").mkdir()
        for path, text in FILES.items():
            (folder / path).write_text(text)
        command = [sys.executable, "-m", "yamldag", "run", "w.yaml"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        processes = [subprocess.Popen(command, cwd=folder, **quiet) for _ in range(PROCESSES)]
        while not (folder / "paid").exists() and any(process.poll() is None for process in processes):
            time.sleep(0.01)
        for process in random.sample(processes, kills):
            time.sleep(random.uniform(0, 0.2))
            process.kill()
        for process in processes:
            process.wait()
        totals = Counter()
        for customer, amount in map(str.split, (folder / "paid").read_text().splitlines()):
            totals[customer] += Decimal(amount)
        return totals


if __name__ == "__main__":
    for kills in (0, 5):
        totals = paid_by_customer(kills)
        print(f"{PROCESSES} processes, {kills} killed, limit {MAXIMUM}:", *(f"{c}={t}" for c, t in totals.items()))
        assert len(totals) == 2 and max(totals.values()) <= MAXIMUM
        # A killed call keeps its amount though it may not have paid, so only without kills is the limit used up.
        assert kills or min(totals.values()) > MAXIMUM - AMOUNT

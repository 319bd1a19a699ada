"""The page of a run is quick to make at 2,000 nodes, and stays small for a long loop"""

from measure import YAMLDAG, command, row, scratch_folder

import yamldag

WAVE = 50


def graph(size):
    def node(number):
        needs = [f"n{number - WAVE}", f"n{number // WAVE * WAVE - 1 - number % 7}"] if number >= WAVE else []
        return {"tool": "value", "args": {"value": number}, "needs": sorted(set(needs))}

    return {f"n{number}": node(number) for number in range(size)}


def loop(size):
    return {"each": {"tool": "value", "foreach": f"$<range({size})>", "args": {"value": "$<item>"}}}


def main():
    for label, nodes in (("2,000 nodes", graph(2_000)), ("a loop of 100,000 items", loop(100_000))):
        with scratch_folder() as folder:
            assert yamldag.load({"nodes": nodes}).run().status == "succeeded"
            usage = command(YAMLDAG, "show", "last", "--html", "run.html")
            page = (folder / "run.html").read_bytes()
            assert page.count(b'data-node="') == len(nodes)
            row(label, f"{usage.seconds:.2f} s", f"{len(page) / 1e6:.2f} MB page")

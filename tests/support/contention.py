"""Starts many runs that compete for one lock or one shared pool, kills some, and checks what their commands saw."""

import random
import sqlite3
from contextlib import closing

from support.project import finish, wait_until

# The command holds one of PLACES file locks for as long as it lives, so no line can be lost to a kill.
WORK = """
import fcntl, os, sys, time
places, seconds, name = int(sys.argv[1]), float(sys.argv[2]), sys.argv[3]
def log(path):
    with open(path, "a") as file:
        file.write(name + "\\n")
for place in [*range(places)] * 2:
    held = open(f"place{place}", "w")
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        break
    except BlockingIOError:
        pass
else:
    log("violations")
log("entered")
while not os.path.exists("go"):
    time.sleep(0.01)
time.sleep(seconds)
"""


def _tickets(project):
    with closing(sqlite3.connect(project.root / ".yamldag/queues.db")) as database:
        return database.execute("SELECT count(*) FROM tickets").fetchone()[0]


def _kill(process):
    process.kill()
    process.wait()


def compete_for_lock(project, python, count):
    """Queues runs in a known order, and kills every third while it holds the lock and every fifth while it waits."""
    project.write("work.py", WORK)
    call = f"run: {python} -S work.py 1 $<inputs.seconds> $<inputs.n>"
    inputs = "inputs: {n: {type: integer}, seconds: {type: number}}"
    project.write("w0.yaml", f"{inputs}\nlock: prod\nnodes:\n  a:\n    {call}")
    project.write("w1.yaml", f"{inputs}\nnodes:\n  a:\n    lock: prod\n    {call}")
    runs = []
    for n in range(count):
        runs.append(project.start("run", f"w{n % 2}.yaml", "-i", f"n={n}", "-i", f"seconds={0.02 if n % 3 else 50}"))
        wait_until(lambda: project.lines("entered") and _tickets(project) == len(runs))
    served = [n for n in range(count) if n % 5 != 2]
    for n in set(range(count)).difference(served):
        _kill(runs[n])
    project.write("go", "")
    for n in served:
        if n % 3:
            assert finish(runs[n]).code == 0
        else:
            wait_until(lambda n=n: str(n) in project.lines("entered"))
            _kill(runs[n])
    assert (project.lines("entered"), project.lines("violations")) == ([str(n) for n in served], [])


def compete_for_pool(project, python, count, items, places):
    """Starts all the runs at once, and kills a third of them just after one of their calls has started."""
    project.write("work.py", WORK)
    project.write("go", "")
    project.write("yamldag.yaml", f"pools: {{db: {{concurrency: {places}, shared: true}}}}")
    call = f"run: {python} -S work.py {places} 0.1 $<inputs.n>"
    loop = f"foreach: $<range({items})>\n    pool: db"
    project.write("p.yaml", f"inputs: {{n: {{type: integer}}}}\nnodes:\n  a:\n    {loop}\n    {call}")
    runs = [project.start("run", "p.yaml", "-i", f"n={n}") for n in range(count)]
    victims = set(random.Random(1).sample(range(count), count // 3))
    survivors = set(range(count)) - victims
    while victims:
        for n in wait_until(lambda: victims.intersection(map(int, project.lines("entered")))):
            _kill(runs[n])
            victims.remove(n)
    assert [finish(runs[n]).code for n in survivors] == [0] * len(survivors)
    assert [project.lines("entered").count(str(n)) for n in survivors] == [items] * len(survivors)
    assert project.lines("violations") == []

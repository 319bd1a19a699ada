"""The peers' side of the benchmarks. It runs in their own environment: `python peers.py PEER SHAPE SIZE [REPEATS]`.

Every node counts itself, so a peer that skipped work would be caught. It prints the median seconds of a run, which
leave out building the graph.
"""

import asyncio
import statistics
import sys
import time
from itertools import count
from typing import TypedDict

calls = []


def plain(*_):
    calls.append(None)


async def awaited(*_):
    calls.append(None)


def predecessor(shape, number):
    return number - 1 if shape == "chain" else 0


def dask(shape, size):
    from dask.threaded import get

    graph = {f"n{at}": (plain, f"n{predecessor(shape, at)}") if at else (plain,) for at in range(size)}
    wanted = [f"n{size - 1}"] if shape == "chain" else list(graph)
    return lambda: get(graph, wanted, num_workers=16)


class State(TypedDict):
    unused: int


def state_graph(needs, functions):
    from langgraph.graph import START, StateGraph

    graph = StateGraph(State)
    for name, function in functions.items():
        graph.add_node(name, function)
    for name, before in needs.items():
        graph.add_edge(before if len(before) > 1 else before[0] if before else START, name)
    return graph


def no_op_graph(shape, size, function):
    needs = {f"n{at}": [f"n{predecessor(shape, at)}"] if at else [] for at in range(size)}
    return state_graph(needs, dict.fromkeys(needs, function))


def langgraph(shape, size):
    async def node(state):
        await awaited()

    app = no_op_graph(shape, size, node).compile()
    return lambda: asyncio.run(app.ainvoke({"unused": 0}, {"recursion_limit": size + 9}))


def langgraph_sqlite(shape, size):
    import sqlite3

    from langgraph.checkpoint.sqlite import SqliteSaver

    saver, threads = SqliteSaver(sqlite3.connect("langgraph.db", check_same_thread=False)), count()
    app = no_op_graph(shape, size, lambda state: plain()).compile(checkpointer=saver)
    return lambda: app.invoke(
        {"unused": 0}, {"recursion_limit": size + 9, "configurable": {"thread_id": next(threads)}}
    )


def langgraph_uneven(shape, size):
    """`shape` holds each branch's sleeps, as in `1,2;3,4`."""
    needs, functions = {}, {}
    for branch, sleeps in enumerate(shape.split(";")):
        for step, seconds in enumerate(map(float, sleeps.split(","))):

            async def node(state, seconds=seconds):
                await asyncio.sleep(seconds)
                await awaited()

            needs[f"b{branch}s{step}"] = [f"b{branch}s{step - 1}"] if step else []
            functions[f"b{branch}s{step}"] = node
    app = state_graph(needs, functions).compile()
    return lambda: asyncio.run(app.ainvoke({"unused": 0}))


def dbos(shape, size):
    """It has no graph: its steps are made in turn, whatever the shape."""
    from dbos import DBOS

    DBOS(
        config={"name": "bench", "system_database_url": "sqlite:///dbos.db", "log_level": "ERROR", "enable_otlp": False}
    )
    step = DBOS.step()(plain)

    @DBOS.workflow()
    def workflow():
        for _ in range(size):
            step()

    DBOS.launch()
    return workflow


def main(peer, shape, size, repeats="3"):
    run, times = globals()[peer](shape, int(size)), []
    for _ in range(int(repeats)):
        calls.clear()
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
        assert len(calls) == int(size)
    print(statistics.median(times))
    if peer == "dbos":
        sys.modules["dbos"].DBOS.destroy()


if __name__ == "__main__":
    main(*sys.argv[1:])

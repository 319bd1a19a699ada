"""The path that every call takes: arguments, `once`, rules, cache, a slot, the recorded start, attempts, the result.

It is written as generators that yield what they wait for (see `runtime/tasks.py`), so a waiting node holds no slot.
"""

"""The one path of every call: prepare, checks, cache and once, a slot, the durable start, attempts, and the result.

The path is written as generators that yield what they wait for (see `steps`). So a waiting node is a small object,
not a task, and holds no slot.
"""

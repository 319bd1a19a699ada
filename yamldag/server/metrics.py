"""What this process's runs have done, in Prometheus's text format."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate

from yamldag.record.events import Event
from yamldag.record.fold import NodeRecord, RunRecord

BUCKETS = (0.01, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 21600)
# Edits and models make ever new names. Past this many sets of labels, a metric counts new ones together.
MOST_SERIES = 2000
OTHER = "(other)"

Labels = tuple[str, ...]


class _Metric:
    def __init__(self, name: str, labels: Labels, meaning: str) -> None:
        self.name, self.labels, self.meaning = name, labels, meaning

    def _bounded(self, values: Labels, known: Collection[Labels]) -> Labels:
        return values if values in known or len(known) < MOST_SERIES else (OTHER,) * len(values)

    def _head(self, kind: str) -> str:
        return f"# HELP {self.name} {self.meaning}\n# TYPE {self.name} {kind}"

    def _sample(self, suffix: str, values: Labels, number: float, **more: str) -> str:
        pairs = (*zip(self.labels, values, strict=True), *more.items())
        labels = ",".join(f'{name}="{_escaped(value)}"' for name, value in pairs)
        return f"{self.name}{suffix}{{{labels}}} {number}"


class _Tally(_Metric):
    def __init__(self, name: str, labels: Labels, meaning: str) -> None:
        super().__init__(name, labels, meaning)
        self._counts: Counter[Labels] = Counter()

    def add(self, *values: str) -> None:
        self._counts[self._bounded(values, self._counts)] += 1

    def lines(self) -> Iterator[str]:
        yield self._head("counter")
        yield from (self._sample("", values, count) for values, count in dict(self._counts).items())


class _Histogram(_Metric):
    def __init__(self, name: str, labels: Labels, meaning: str) -> None:
        super().__init__(name, labels, meaning)
        # A count for each bucket, one for all that is longer, and the sum.
        self._series: dict[Labels, list[float]] = defaultdict(lambda: [0] * (len(BUCKETS) + 2))

    def add(self, seconds: float, *values: str) -> None:
        series = self._series[self._bounded(values, self._series)]
        series[bisect_left(BUCKETS, seconds)] += 1
        series[-1] += seconds

    def lines(self) -> Iterator[str]:
        yield self._head("histogram")
        for values, (*counts, seconds) in dict(self._series).items():
            for bound, count in zip((*BUCKETS, "+Inf"), accumulate(counts), strict=True):
                yield self._sample("_bucket", values, count, le=str(bound))
            yield self._sample("_sum", values, round(seconds, 6))
            yield self._sample("_count", values, sum(counts))


class Metrics:
    """One thread counts, and any may read."""

    def __init__(self) -> None:
        of_run, of_node = ("workflow", "status"), ("workflow", "node")
        self._runs = _Tally("yamldag_runs_total", of_run, "Runs that ended, came to wait or were skipped.")
        self._run_seconds = _Histogram("yamldag_run_duration_seconds", of_run, "Time from a start or resume to that.")
        self._node_seconds = _Histogram("yamldag_node_duration_seconds", of_node, "Time of a node or a loop's item.")
        self._retries = _Tally("yamldag_retries_total", of_node, "Attempts that failed and were made again.")
        self._errors = _Tally("yamldag_errors_total", (*of_node, "kind"), "Failed attempts and nodes.")

    def count_run(self, workflow: str, status: str, seconds: float) -> None:
        self._runs.add(workflow, status)
        if status != "skipped":
            self._run_seconds.add(seconds, workflow, status)

    def count_event(self, record: RunRecord, event: Event) -> None:
        """After the record has taken the event."""
        if event.kind not in ("retrying", "ended") or not event.node or "poll" in event.data:
            return
        node = record.nodes[event.node]
        if node.item_count is not None:  # A loop counts through its items.
            return
        labels = record.head["workflow"], _label(node, record)
        if error := event.data.get("error"):
            self._errors.add(*labels, error["kind"])
        if event.kind == "retrying":
            self._retries.add(*labels)
        elif node.start is not None and node.end is not None:
            self._node_seconds.add(node.seconds or node.end - node.start, *labels)

    def text(self, live_runs: int, broken_workflows: int) -> str:
        metrics: Sequence[_Tally | _Histogram]
        metrics = self._runs, self._run_seconds, self._node_seconds, self._retries, self._errors
        lines = [
            *_gauge("yamldag_live_runs", "Runs that this process owns now.", live_runs),
            *_gauge("yamldag_broken_workflows", "Workflow files with an error.", broken_workflows),
            *(line for metric in metrics for line in metric.lines()),
        ]
        return "\n".join(lines) + "\n"


def _label(node: NodeRecord, record: RunRecord) -> str:
    """Items and an agent's steps count under their node, and all that a model has named counts as one."""
    above = _label(record.nodes[node.parent], record) if node.parent else ""
    if node.part in ("items", "steps"):
        return above
    return above + ("(model)" if node.origin == "model" else node.id.removeprefix(node.parent or ""))


def _gauge(name: str, meaning: str, number: int) -> list[str]:
    return [f"# HELP {name} {meaning}", f"# TYPE {name} gauge", f"{name} {number}"]


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")

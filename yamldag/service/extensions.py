"""Gives sessions the planner and the Dask executor. Both are imported on first use, to keep start-up fast."""

from collections.abc import Callable

from yamldag.core.errors import Refused, missing_extra
from yamldag.runtime.integrations import Executor, Extensions, Planning
from yamldag.workflow.project import Project


def _planning() -> Planning:
    from yamldag.planner import planning

    return planning


def _executor(address: str, run_id: str, project: Project, notify: Callable[[str], None]) -> Executor:
    try:
        from yamldag.executors.cluster import Cluster
    except ImportError:
        raise Refused(missing_extra("dask", "an executor needs Dask")) from None
    return Cluster(address, run_id, project.root, project.settings, notify)


EXTENSIONS = Extensions(_planning, _executor)

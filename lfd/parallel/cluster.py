"""Jobs on a Ray cluster, whose nodes have lfd installed and see the same files."""

import socket
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeVar

from lfd.common.errors import LfdError, import_extra, log, reading
from lfd.parallel.workers import WorkerKilled

Job = TypeVar("Job")
Result = TypeVar("Result")


def as_they_end(
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    address: str,
    resources: Callable[[Job, bool], Mapping[str, float]] | None = None,
) -> Generator[tuple[Job, Result | LfdError], None, None]:
    """Each job with its result, or with an error if it was lost.

    `resources` says what a job reserves, given whether the cluster has GPUs; each such job gets a
    new process. A connection of the caller's own is used, and left open.
    """
    ray = import_extra("ray", "ray")
    if connect := not ray.is_initialized():
        _connect(ray, address)
    waiting: dict[Any, Job] = {}
    try:
        remote = ray.remote(num_cpus=1, max_calls=int(bool(resources)))(lambda f, job: f(job))
        shared, has_gpus = ray.put(function), bool(ray.cluster_resources().get("GPU"))
        asked = [resources(job, has_gpus) if resources else {} for job in jobs]
        if any(needs.get("num_gpus") for needs in asked) and not has_gpus:
            log.warning("the Ray cluster at %s has no GPU; jobs that need one will wait", address)
        for job, needs in zip(jobs, asked, strict=True):
            waiting[remote.options(**needs).remote(shared, job)] = job
        while waiting:
            (ended,), _ = ray.wait(list(waiting))
            try:
                result = ray.get(ended)
            except ray.exceptions.RayError as error:
                result = _lost(address, error)
            yield waiting.pop(ended), result
    except ray.exceptions.RayError as error:
        raise _lost(address, error) from None
    finally:
        if connect:
            ray.shutdown()  # which ends its jobs too
        else:
            for pending in waiting:
                ray.cancel(pending)


def _connect(ray: Any, address: str) -> None:
    with reading(f"the Ray cluster at {address}", "check --ray, and that its head is up"):
        host, _, port = address.rpartition("//")[2].rpartition(":")
        if port.isdigit():  # Ray itself would keep trying for many minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        elif address != "auto":
            raise LfdError(f"--ray is {address!r}; use HOST:PORT, or auto on one of the nodes")
        ray.init(address, logging_level="ERROR", log_to_driver=False)


def _lost(address: str, error: Exception) -> LfdError:
    return WorkerKilled(
        f"the Ray cluster at {address} lost a job ({type(error).__name__}); "
        "check `ray status`, and run the command again"
    )

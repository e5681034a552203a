"""Jobs on a Ray cluster, whose nodes have lfd installed and see the same files."""

import socket
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from lfd.common.errors import LfdError, import_extra, log, reading

Job = TypeVar("Job")
Result = TypeVar("Result")


def in_order(
    function: Callable[[Job], Result], jobs: Sequence[Job], address: str
) -> Generator[tuple[int, Result], None, None]:
    """Yield each job's index and `function(job)`."""
    with _submitted(function, jobs, address, lambda *_: {}) as (ray, pending):
        yield from enumerate(map(ray.get, pending))


def as_they_end(
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    address: str,
    resources: Callable[[Job, bool], Mapping[str, float]],
) -> Generator[tuple[Job, Result | LfdError], None, None]:
    """Give each job a process of its own, and the `resources` that it asks for when told whether
    the cluster has GPUs. A lost job yields its error."""
    with _submitted(function, jobs, address, resources, max_calls=1) as (ray, pending):
        waiting = dict(zip(pending, jobs, strict=True))
        while waiting:
            (ended,), _ = ray.wait(list(waiting))
            try:
                result = ray.get(ended)
            except ray.exceptions.RayError as error:
                result = _lost(address, error)
            yield waiting.pop(ended), result


@contextmanager
def _submitted(
    function: Callable[[Job], Any],
    jobs: Sequence[Job],
    address: str,
    resources: Callable[[Job, bool], Mapping[str, float]],
    **options: Any,
) -> Iterator[tuple[Any, list[Any]]]:
    """Ray, and a future for each job. A connection of the caller's own is used, and left open."""
    ray = import_extra("ray", "ray")
    if connect := not ray.is_initialized():
        _connect(ray, address)
    pending: list[Any] = []
    try:
        remote, shared = ray.remote(num_cpus=1, **options)(_call), ray.put(function)
        has_gpus = bool(ray.cluster_resources().get("GPU"))
        asked = [resources(job, has_gpus) for job in jobs]
        if any(needs.get("num_gpus") for needs in asked) and not has_gpus:
            log.warning("the Ray cluster at %s has no GPU; jobs that need one will wait", address)
        for job, needs in zip(jobs, asked, strict=True):
            pending.append(remote.options(**needs).remote(shared, job))
        yield ray, pending
    except ray.exceptions.RayError as error:
        raise _lost(address, error) from None
    finally:
        if connect:
            ray.shutdown()  # which ends its jobs too
        else:
            for result in pending:
                ray.cancel(result)


def _connect(ray: Any, address: str) -> None:
    with reading(f"the Ray cluster at {address}", "check --ray, and that its head is up"):
        host, _, port = address.rpartition("//")[2].rpartition(":")
        if port.isdigit():  # Ray itself would keep trying for many minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        elif address != "auto":
            raise LfdError(f"--ray is {address!r}; use HOST:PORT, or auto on one of the nodes")
        ray.init(address, logging_level="ERROR", log_to_driver=False)


def _lost(address: str, error: Exception) -> LfdError:
    return LfdError(
        f"the Ray cluster at {address} lost a job ({type(error).__name__}); "
        "check `ray status`, and run the command again"
    )


def _call(function: Callable[[Job], Result], job: Job) -> Result:
    return function(job)

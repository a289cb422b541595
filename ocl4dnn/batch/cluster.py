"""A job's parts as the rows of a Ray dataset. Ray places the workers, and repeats the parts of those that die."""

import contextlib
import functools
import itertools
import logging
import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple
from unittest import mock

from ocl4dnn.batch.job import Job
from ocl4dnn.batch.parts import Part
from ocl4dnn.batch.worker import MOST_TRIES, Result, Tries, Worker
from ocl4dnn.errors import Error, require_extra

LOCAL = "local"
_PARTS_AT_ONCE = 4096  # a dataset holds its rows in memory
_LOCAL_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system: bind to loopback, and look for no outside address
}


class Wish(NamedTuple):
    """What the command line asks of the workers. None leaves it to the cluster's size."""

    workers: int | None = None
    threads: int | None = None
    gpus_each: float | None = None


@contextlib.contextmanager
def connected(address: str) -> Iterator[Any]:
    """The module `ray`, joined to a running cluster, or to a new one that only this machine can reach."""
    if address == LOCAL:
        os.environ.update(_LOCAL_ENVIRONMENT)  # Ray reads it on import
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # it prints an error for each actor of any dataset
    require_extra("ray.data", "ray", "--ray")
    import ray

    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address == LOCAL:
            # Even without dashboard and statistics, this server would ask the clouds' metadata addresses where it is.
            with mock.patch("ray._private.node.Node.start_api_server"):
                ray.init(LOCAL, include_dashboard=False, **quiet)
        else:
            ray.init(address, **quiet)
    except (OSError, ValueError, RuntimeError) as error:
        raise Error(f"Ray cannot be reached at {address}: {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()


def run_on_cluster(job: Job, ray: Any, wish: Wish, warn: Callable[[str], object]) -> None:
    """The workers read the pictures and send back whole parts, so only this process writes to the output folder."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    count, resources = share_out(nodes, wish.workers, wants_gpu=not str(job.recipe.device).lower().startswith("cpu"))
    if wish.gpus_each:  # an autoscaling cluster starts machines for these, so the present ones do not count
        count = wish.workers or max(int(sum(node.get("GPU", 0) for node in nodes) / wish.gpus_each), 1)
        resources = {"num_cpus": min(wish.gpus_each, 1), "num_gpus": wish.gpus_each}
        if not any(node.get("GPU") for node in nodes):
            warn("the cluster has no GPU yet, so the run waits until it gets one")
    sharers = -(-count // max(sum(bool(node.get("CPU")) for node in nodes), 1))
    tries, warn_once = (
        ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Tries).remote(),
        functools.cache(warn),
    )
    pending, abandoned = job.pending(), 0
    while waiting := {part.index: part for part in itertools.islice(pending, _PARTS_AT_ONCE)}:
        rows = [{"part": pickle.dumps(part)} for part in waiting.values()]
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
            Worker,
            fn_constructor_args=(job.recipe, job.identity, wish.threads, sharers, tries),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=count, initial_size=min(count, len(rows))),
            **resources,
        )
        try:
            for row in dataset.iter_rows():
                abandoned += _receive(job, pickle.loads(row["result"]), waiting, warn_once)
        except ray.exceptions.RayError as error:
            raise Error(f"Ray gave up: {str(error).strip().splitlines()[0]}") from error
    if missing := job.parts_to_do - abandoned:
        raise Error(f"Ray returned no results for {missing} part(s); repeat the command to finish them")


def share_out(
    nodes: list[Mapping[str, float]], workers: int | None, *, wants_gpu: bool
) -> tuple[int, dict[str, float]]:
    """How many workers there are, and what each reserves: by default a GPU, or without any a whole machine."""
    with_gpus = [node for node in nodes if wants_gpu and node.get("GPU") and node.get("CPU")]
    usable = with_gpus or [node for node in nodes if node.get("CPU")] or [{"CPU": 1}]
    places = [node["GPU"] if with_gpus else 1 for node in usable]
    count = workers or int(sum(places))
    sharers = -(-count // int(sum(places)))
    cores = min(node["CPU"] / own for node, own in zip(usable, places, strict=True)) / sharers
    resources = {"num_cpus": int(cores) or int(cores * 100) / 100}
    return count, {**resources, "num_gpus": int(100 / sharers) / 100} if with_gpus else resources


def _receive(job: Job, result: Result, waiting: Mapping[int, Part], warn: Callable[[str], object]) -> bool:
    """It returns whether the part is abandoned."""
    if result.fault:
        raise Error(result.fault)
    entries = waiting[result.index].entries
    if result.content:
        job.finish(result.index, result.content, result.skipped, result.device)
    else:
        job.skipped += len(entries)
        for entry in entries:
            job.on_skip(entry.name, f"its part ended a worker {MOST_TRIES} times, and is left for a later run")
    if result.warning:
        warn(result.warning)
    job.on_advance(len(entries))
    return not result.content

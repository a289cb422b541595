"""A job's parts as the rows of a Ray dataset. Ray places the workers, and repeats the parts of those that die."""

import contextlib
import itertools
import logging
import os
import pickle
import traceback
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import numpy as np

from ocl4dnn.batch import parts
from ocl4dnn.batch.job import Job
from ocl4dnn.batch.pipeline import Pipeline
from ocl4dnn.batch.recipe import Recipe
from ocl4dnn.errors import Error

LOCAL = "local"
_PARTS_AT_ONCE = 4096  # a dataset holds its rows in memory
_LOCAL_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system: bind to loopback, and look for no outside address
}


@contextlib.contextmanager
def connected(address: str) -> Iterator[Any]:
    """The module `ray`, joined to a running cluster, or to a new one that only this machine can reach."""
    if address == LOCAL:
        os.environ.update(_LOCAL_ENVIRONMENT)  # Ray reads it on import
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # it prints an error for each actor of any dataset
    try:
        import ray
        import ray.data
    except ImportError as error:
        raise Error(f'--ray needs Ray Data: pip install "ocl4dnn[ray]" ({error})') from error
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


def run_on_cluster(job: Job, ray: Any, workers: int | None, threads: int | None) -> None:
    """The workers read the pictures and send back whole parts, so only this process writes to the output folder."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    count, resources = share_out(nodes, workers, wants_gpu=not str(job.recipe.device).lower().startswith("cpu"))
    pending = job.pending()
    while rows := [{"part": pickle.dumps(part)} for part in itertools.islice(pending, _PARTS_AT_ONCE)]:
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
            _Worker,
            fn_constructor_args=(job.recipe, job.identity, threads or max(int(resources["num_cpus"]), 1)),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=count, initial_size=min(count, len(rows))),
            **resources,
        )
        try:
            for row in dataset.iter_rows():
                _receive(job, pickle.loads(row["result"]))
        except ray.exceptions.RayError as error:
            raise Error(f"Ray gave up: {str(error).strip().splitlines()[0]}") from error
    if job.parts_to_do:
        raise Error(f"Ray returned no results for {job.parts_to_do} part(s); repeat the command to finish them")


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


def _receive(job: Job, result: Any) -> None:
    if isinstance(result, str):
        raise Error(result)
    index, count, content, skipped = result
    job.finish(index, content, skipped)
    job.on_advance(count)


class _Worker:
    """One net for as long as the worker lives. Faults go back as results, so that they arrive in our own words."""

    def __init__(self, recipe: Recipe, identity: dict[str, Any], threads: int) -> None:
        self._recipe, self._identity, self._threads = recipe, identity, threads
        self._pipeline: Pipeline | None = None

    def __call__(self, rows: Mapping[str, Any]) -> dict[str, Any]:
        return {"result": np.array([pickle.dumps(self._result(pickle.loads(row))) for row in rows["part"]], object)}

    def _result(self, part: parts.Part) -> Any:
        try:
            pipeline = self._pipeline = self._pipeline or self._open()
            ((_, outcomes),) = pipeline.run([(None, part.paths)])
            self._require_same_pictures(part, outcomes)
            content = parts.encode(part, outcomes, pipeline.arrangement, pipeline.net.device)
        except Exception as error:
            return f"on a Ray worker: {error if isinstance(error, Error) else traceback.format_exc()}"
        return part.index, len(part.entries), content, parts.skipped_in(part, outcomes)

    def _open(self) -> Pipeline:
        if other := [key for key, value in self._recipe.identity().items() if value != self._identity[key]]:
            raise Error(f"these differ from the driver's: {', '.join(other)}")
        return Pipeline(self._recipe, self._threads)

    def _require_same_pictures(self, part: parts.Part, outcomes: list[Any]) -> None:
        """A machine that lacks the pictures would otherwise report them all as unreadable."""
        if all(isinstance(item, str) for item in outcomes) and parts.stamp_of(part.entries) != part.stamp:
            raise Error(f"{part.paths[0]}: is not what the driver sees there; the pictures must be on shared storage")

"""What runs on a Ray cluster: the workers, and the count of their tries."""

import importlib
import os
import pickle
import socket
import traceback
from collections import Counter
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ocl4dnn.batch import parts
from ocl4dnn.batch.pipeline import Pipeline
from ocl4dnn.batch.recipe import Recipe
from ocl4dnn.errors import Error
from ocl4dnn.net import executor_of
from ocl4dnn.runtime.threads import usable_cores

MOST_TRIES = 3


@dataclass(frozen=True)
class Result:
    index: int
    content: bytes = b""
    """It is empty if the part has had its tries."""
    skipped: dict[str, str] = field(default_factory=dict)
    device: str = ""
    warning: str = ""
    fault: str = ""


class Tries:
    """It outlives the workers. Ray repeats a part without end, and does not say which one ended a worker."""

    def __init__(self) -> None:
        self._begun: Counter[int] = Counter()

    def begin(self, index: int) -> int:
        self._begun[index] += 1
        return self._begun[index]


def confine_opencl(environment: MutableMapping[str, str]) -> None:
    """Ray names a worker's GPU for CUDA, HIP and SYCL. Only NVIDIA's OpenCL reads the same variable."""
    if ids := environment.get("HIP_VISIBLE_DEVICES"):
        environment["GPU_DEVICE_ORDINAL"] = ids
    kind, _, ids = environment.get("ONEAPI_DEVICE_SELECTOR", "").partition(":")
    if kind == "level_zero" and ids[:1].isdecimal():
        environment["ZE_AFFINITY_MASK"] = ids


class Worker:
    """One net for as long as the worker lives. Faults go back as results, so that they arrive in our own words."""

    def __init__(self, recipe: Recipe, identity: dict[str, Any], threads: int | None, sharers: int, tries: Any) -> None:
        self._recipe, self._identity, self._tries = recipe, identity, tries
        self._threads, self._gpus = threads or max(usable_cores() // sharers, 1), 0.0
        self._pipeline: Pipeline | None = None

    def __call__(self, rows: Mapping[str, Any]) -> dict[str, Any]:
        ray: Any = importlib.import_module("ray")
        self._gpus, results = ray.get_runtime_context().get_assigned_resources().get("GPU", 0), []
        for part in map(pickle.loads, rows["part"]):
            has_try = ray.get(self._tries.begin.remote(part.index)) <= MOST_TRIES
            results.append(pickle.dumps(self.result(part) if has_try else Result(part.index)))
        return {"result": np.array(results, object)}

    def result(self, part: parts.Part) -> Result:
        try:
            pipeline = self._pipeline = self._pipeline or self._open()
            ((_, outcomes),) = pipeline.run([(None, part.paths)])
            self._require_same_pictures(part, outcomes)
            content = parts.encode(part, outcomes, pipeline.arrangement, device := pipeline.net.device)
        except Exception as error:
            cause = error if isinstance(error, Error) else traceback.format_exc()
            return Result(part.index, fault=f"on a Ray worker: {cause}")
        idle = self._gpus and not executor_of(pipeline.net).stream.device.capabilities.is_gpu
        warning = f"a worker on {socket.gethostname()} was given a GPU that OpenCL cannot use, and runs on {device}"
        return Result(part.index, content, parts.skipped_in(part, outcomes), device, warning if idle else "")

    def _open(self) -> Pipeline:
        if other := [key for key, value in self._recipe.identity().items() if value != self._identity[key]]:
            raise Error(f"these differ from the driver's: {', '.join(other)}")
        if self._gpus:
            confine_opencl(os.environ)
        return Pipeline(self._recipe, self._threads)

    def _require_same_pictures(self, part: parts.Part, outcomes: list[Any]) -> None:
        """A machine that lacks the pictures would otherwise report them all as unreadable."""
        if all(isinstance(item, str) for item in outcomes) and parts.stamp_of(part.entries) != part.stamp:
            raise Error(f"{part.paths[0]}: is not what the driver sees there; the pictures must be on shared storage")

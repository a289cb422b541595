"""The names of `caffe._caffe`, pycaffe's compiled part."""

import logging
import time

from ocl4dnn.blob import Blob
from ocl4dnn.layers import registry
from ocl4dnn.layers.installed import load_installed
from ocl4dnn.layers.python import PythonLayer as Layer
from ocl4dnn.pycaffe.modes import get_solver, set_device, set_mode_cpu, set_mode_gpu, set_random_seed
from ocl4dnn.pycaffe.net import Net

__version__ = "1.0.0"
"""Programs compare this with the versions of Caffe, whose interface this is."""

# These are the types that a net here gives where Caffe's gives its vectors.
BlobVec = BoolVec = DtypeVec = LayerVec = NetVec = RawBlobVec = StringVec = list
IntVec: type = tuple

Solver = SGDSolver = NesterovSolver = AdaGradSolver = RMSPropSolver = AdaDeltaSolver = AdamSolver = NCCL = get_solver

__all__ = [
    "NCCL",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Blob",
    "Layer",
    "NesterovSolver",
    "Net",
    "RMSPropSolver",
    "SGDSolver",
    "Timer",
    "get_solver",
    "has_nccl",
    "init_log",
    "layer_type_list",
    "log",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_multiprocess",
    "set_random_seed",
    "set_solver_count",
    "set_solver_rank",
    "solver_count",
    "solver_rank",
]


def layer_type_list() -> list[str]:
    """Lists the types that a prototxt may name, those of plugins included."""
    load_installed()
    return sorted(registry.registered())


def init_log(level: int = 0, stderr: bool = True) -> None:
    """This has no effect, since a net writes no log."""


def log(message: str) -> None:
    logging.getLogger("caffe").info("%s", message)


def has_nccl() -> bool:
    return False


def solver_count() -> int:
    return 1


def solver_rank() -> int:
    return 0


def _set_for_solvers(value: int) -> None:
    """This has no effect, since there are no solvers."""


set_solver_count = set_solver_rank = set_multiprocess = _set_for_solvers


class Timer:
    """A stopwatch. `forward` waits for the device, so the host's clock is enough."""

    def __init__(self) -> None:
        self._started: float | None = None
        self._seconds = 0.0

    def start(self) -> None:
        if self._started is None:
            self._started = time.perf_counter()

    def stop(self) -> None:
        if self._started is not None:
            self._seconds = time.perf_counter() - self._started
            self._started = None

    @property
    def ms(self) -> float:
        self.stop()
        return 1e3 * self._seconds

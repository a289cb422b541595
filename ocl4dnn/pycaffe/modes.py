"""pycaffe's global switches. They only take note, so that a program may still fork after calling them."""

import operator
import os
import warnings
from typing import Any, NoReturn

from ocl4dnn.errors import Error
from ocl4dnn.runtime.discovery import matching_devices

_mode: str | None = None
_gpu_index: int | None = None


def set_mode_cpu() -> None:
    """Nets made from now on run on a CPU, if one has an OpenCL runtime."""
    global _mode
    _mode = "cpu"


def set_mode_gpu() -> None:
    """Nets made from now on run on a GPU, if there is one."""
    global _mode
    _mode = "gpu"


def set_device(device_id: int) -> None:
    """Chooses the GPU of later nets, counted in the order of `ocl4dnn devices`."""
    global _gpu_index
    try:
        _gpu_index = operator.index(device_id)
    except TypeError:
        raise Error(f"set_device takes the number of a GPU, not {device_id!r:.80}; Net(device=) takes names") from None


def set_random_seed(seed: int) -> None:
    """This has no effect: fillers draw the same values in every run."""


def set_phase_test() -> None:
    """The oldest programs call this. It has no effect, since TEST is the phase of a net that is given none."""


def set_phase_train() -> NoReturn:
    raise Error("a net's phase is fixed when it is made; pass TRAIN to Net in place of calling set_phase_train")


def chosen_device() -> str | None:
    """Returns what the switches ask for. The environment goes first, since it steers a script without an edit."""
    kind = _mode or (None if _gpu_index is None else "gpu")
    if kind is None or os.environ.get("OCL4DNN_DEVICE"):
        return None
    if not matching_devices(kind):
        if _mode:
            warnings.warn(f"set_mode_{kind}(): no {kind.upper()} has OpenCL; using the best device", stacklevel=4)
        return None
    return kind if kind == "cpu" or _gpu_index is None else f"gpu:{_gpu_index}"


def get_solver(*args: Any, **kwargs: Any) -> NoReturn:
    raise Error("there are no solvers: ocl4dnn does no training. Train in Caffe, then load the caffemodel here")

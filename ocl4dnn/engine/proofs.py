"""On a driver that we have not tested, a program must prove itself before it computes anyone's results.

The universal kernels do so on known answers, and each other one against them. Verdicts lie in the program cache.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ocl4dnn.engine.kernels import bind_shrinking, launches_of
from ocl4dnn.engine.trial import Trial, for_one_image, require_close, tolerance_of
from ocl4dnn.errors import Error, OutOfMemory
from ocl4dnn.ops.base import Launch, Op
from ocl4dnn.ops.constant import Given
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.convolution.joined import Joined, parts_of
from ocl4dnn.ops.functions import AFFINE
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.roi import Binning, Geometry, ROIPooling
from ocl4dnn.ops.softmax import Softmax
from ocl4dnn.ops.steps import Step, channel_constant
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.ops.window import Axis
from ocl4dnn.runtime import cache
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.programs import BuildFailure

_MOST_REFERENCE_FLOPS = 50_000_000
_LEAST_ROWS = 4
_RIGHT, _WRONG = b"right", b"wrong"


def is_proven(op: Op, name: str, launches: Sequence[Launch], device: Device) -> bool:
    """A verdict holds for the candidate's programs, whatever sizes they are later given."""
    return _verdict(launches, device, lambda: agrees(op, name, device))


def _verdict(launches: Sequence[Launch], device: Device, find: Callable[[], bool]) -> bool:
    key = "\n".join(
        ["verdict", *(f"{device.programs.key(item.source)} {item.kernel} {item.group}" for item in launches)]
    )
    if key not in device.verdicts:
        if (stored := cache.load_binary(key)) is None:
            cache.store_binary(key, stored := _RIGHT if find() else _WRONG)
        device.verdicts[key] = stored == _RIGHT
    return device.verdicts[key]


def fitting(op: Op, name: str, device: Device) -> list[Launch]:
    candidate = next(item for item in op.candidates(device.capabilities) if item.name == name)
    return bind_shrinking(op, name, launches_of(candidate), device)[0]


def universal(op: Op, device: Device) -> list[Launch]:
    return fitting(op, "universal", device)


def agrees(op: Op, name: str, device: Device) -> bool:
    """Whether a candidate gives what the universal kernel does, on noise."""
    trial = Trial(op, device, {})
    op = trial.op
    results, _ = trial.results(trial.enter(fitting(op, name, device)))
    if (part := _first_rows(op)) is None:
        expected, _ = trial.results(trial.enter(universal(op, device)))
    else:
        trial.seconds(trial.enter(universal(part, device)))
        expected = trial.outputs()
    try:
        require_close(results, expected, tolerance_of(op))
    except Error:
        return False
    return True


def _first_rows(op: Op) -> Op | None:
    """The universal kernel could take seconds over a large convolution, so it does only the top of the first image."""
    if not isinstance(op, Convolution | Joined) or op.flops <= _MOST_REFERENCE_FLOPS:
        return None
    if isinstance(op, Joined):
        return for_one_image(op, 0)
    images, _, height, _ = op.target.shape
    rows = min(max(_MOST_REFERENCE_FLOPS * images * height // op.flops, _LEAST_ROWS), height)

    def top(tensor: Tensor) -> Tensor:
        return (
            tensor
            if channel_constant(tensor)
            else replace(tensor.narrow(0, 0, 1).narrow(2, 0, rows), spare=tensor.spare)
        )

    return replace(op, target=top(op.target), steps=tuple(step.map_tensors(top) for step in op.steps))


def known_answers() -> list[tuple[Op, list[float]]]:
    """An op of each main kind on the numbers from 0 to 15 as one plane, and its result."""
    ramp, pairs = Tensor.of(Given(np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4))), Axis(4, 2, 2)
    box = Tensor.of(Given(np.array([[0, 1, 0, 2, 3]], np.float32)))
    weights, bias = Given(np.eye(3, dtype=np.float32)[None, None]), Given(np.ones(1, np.float32))
    four, corner = Tensor.new((1, 1, 2, 2)), ramp.narrow(2, 0, 2).narrow(3, 0, 2)
    return [
        (Pointwise(corner, four, (Step(AFFINE, (2.0, -1.0)),)), [-1, 1, 7, 9]),
        (Pool(ramp, four, "MAX", pairs, pairs), [5, 7, 13, 15]),
        (Pool(ramp, four, "AVE", pairs, pairs), [2.5, 4.5, 10.5, 12.5]),
        (Softmax(ramp.reshape(8, 2).narrow(0, 0, 2), four.reshape(2, 2)), [0.26894142, 0.73105858] * 2),
        (ROIPooling(ramp, box, four, None, Binning(Geometry.ROUNDED_CELLS, (2, 2), 1.0), True), [5, 6, 13, 14]),
        (Convolution(ramp, Tensor.new_channels_last(four.shape, 4), weights, bias), [16, 19, 28, 31]),
    ]


def gives(op: Op, answer: list[float], device: Device) -> bool:
    trial = Trial(op, device, {}, keeps_weights=True)
    (result,), _ = trial.results(trial.enter(universal(op, device)))
    return bool(np.allclose(result.ravel(), answer, rtol=1e-5))


def require_sound(ops: Sequence[Op], device: Device) -> None:
    """Refuse a driver that gets the universal kernel of one of these kinds of op wrong. Nothing could replace it."""
    kinds = {type(part) for op in ops for part in parts_of(op)}
    for op, answer in (pair for pair in known_answers() if type(pair[0]) in kinds):
        try:
            is_right = _verdict(universal(op, device), device, functools.partial(gives, op, answer, device))
        except (BuildFailure, OutOfMemory):
            continue  # it comes up again, with the layer that it belongs to
        if not is_right:
            raise Error(
                f"{device.name} computes wrong numbers even in the plainest {type(op).__name__} kernel; "
                "update its driver, or choose another device"
            )

"""Runs a layer once for each kernel candidate, also those meant for other hardware, on poisoned memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ocl4dnn.engine.compiled import CompiledOps
from ocl4dnn.engine.lowering import Lowerable, lower_alone
from ocl4dnn.engine.stream import Options, Stream
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Tensor, round_up
from ocl4dnn.plan.views import is_copy
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.memory import Array, allocate, download, freeze, upload

HARDWARE: dict[str, dict[str, Any]] = {
    "gpu": {"is_gpu": True, "vector_width": 4, "compute_units": 32, "chain_groups": 0},
    "avx512": {"is_gpu": False, "vector_width": 16, "vector_registers": 32, "compute_units": 2},
    "avx2": {"is_gpu": False, "vector_width": 8, "vector_registers": 16, "compute_units": 4},
    "neon": {"is_gpu": False, "vector_width": 4, "vector_registers": 32, "compute_units": 8},
}
"""Capabilities that a CPU device can pose with."""

_POISON = 0xFF  # NaN as a float or a half
_INDEX_POISON = 0x7F  # -1 is a mask's own value
_GUARD_BYTES = 256


def poses(device: Device, hardware: Sequence[str]) -> dict[str, Device]:
    """The device itself and, if it is a CPU, as each other kind of hardware."""
    own = device.capabilities
    others = {} if own.is_gpu else {name: HARDWARE[name] for name in hardware}
    portable = {"max_group_size": min(own.max_group_size, 256), "local_memory": min(own.local_memory, 32768)}
    posing = {
        name: device.posing_as(**changes, **portable)
        for name, changes in others.items()
        if changes["is_gpu"] or changes["vector_width"] != own.vector_width
    }
    return {"native": device, **posing}


def sweep_layer(
    layer: Lowerable,
    bottom: Sequence[Array],
    device: Device,
    hardware: Sequence[str] = ("gpu",),
    precision: str = "fp32",
) -> Iterator[tuple[str, list[Array]]]:
    """For each candidate, a label and the layer's tops."""
    lowered = lower_alone(layer, [Tensor.new(array.shape, array.dtype.name) for array in bottom])
    results = [] if layer.ends_on_host else lowered.top
    return sweep_ops(lowered.ops, dict(zip(lowered.bottom, bottom, strict=True)), results, device, hardware, precision)


def sweep_ops(
    ops: Sequence[Op],
    inputs: dict[Tensor, Array],
    results: Sequence[Tensor],
    device: Device,
    hardware: Sequence[str] = ("gpu",),
    precision: str = "fp32",
) -> Iterator[tuple[str, list[Array]]]:
    """For each candidate of any of the ops, a label and the values of `results`, followed by those of a Host op."""
    copies = [Pointwise(tensor, Tensor.new(tensor.shape, tensor.dtype)) for tensor in results]
    targets = [copy.target for copy in copies]
    external = [tensor.storage for tensor in (*inputs, *targets)]
    seen: set[object] = set()
    for pose, posing in poses(device, hardware).items():
        usual = CompiledOps([*ops, *copies], external, posing, Options(precision))
        main = [bound.op for bound in usual.bound if not is_copy(bound.op)] or [bound.op for bound in usual.bound]
        names = dict.fromkeys(candidate.name for op in main for candidate in op.candidates(posing.capabilities))
        for name in names or ["universal"]:
            if name == "universal" and name in seen:
                continue
            seen.add(name)
            compiled = CompiledOps([*ops, *copies], external, posing, Options(precision, candidate=name))
            yield f"{pose}/{name}", _run_poisoned(compiled, Stream(posing), list(inputs.values()), targets)


def _run_poisoned(compiled: CompiledOps, stream: Stream, arrays: list[Array], targets: list[Tensor]) -> list[Array]:
    queue = stream.queue
    for buffer in compiled.workspace(stream):
        upload(queue, buffer, np.full(buffer.size, _POISON, np.uint8))
    buffers = [freeze(stream.device, array) for array in arrays]
    poisons = [_INDEX_POISON if target.dtype == "int32" else _POISON for target in targets]
    raw = [np.full(round_up(t.nbytes, 4) + _GUARD_BYTES, p, np.uint8) for t, p in zip(targets, poisons, strict=True)]
    for content in raw:
        buffers.append(allocate(stream.device, content.size))
        upload(queue, buffers[-1], content)
    compiled.launch(stream, buffers)
    results = []
    for target, poison, content, buffer in zip(targets, poisons, raw, buffers[len(arrays) :], strict=True):
        download(queue, content, buffer)
        if (content[target.nbytes :] != poison).any():
            raise AssertionError("a kernel wrote past the end of its top")
        results.append(content[: target.nbytes].view(target.dtype).reshape(target.shape))
    return results + compiled.finish(stream)

"""An op made ready to launch: its candidate chosen, its programs built and its scalar arguments bound."""

import itertools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyopencl as cl

from ocl4dnn.engine.selection import ranked_candidates
from ocl4dnn.errors import Error, OutOfMemory
from ocl4dnn.ops.base import Launch, Op
from ocl4dnn.ops.tensor import MOST_ELEMENTS, Storage, Tensor, format_shape
from ocl4dnn.runtime.device import Device


@dataclass(frozen=True)
class BoundKernel:
    kernel: cl.Kernel
    grid: tuple[int, ...]
    group: tuple[int, ...]
    buffers: list[tuple[int, Storage]]
    """The arguments that are still to be bound, by position."""
    give_back: Callable[[cl.Kernel], None]

    def __del__(self) -> None:
        for position, _ in self.buffers:  # some drivers keep a bound buffer alive
            self.kernel._set_arg_null(position)  # type: ignore[attr-defined]
        self.give_back(self.kernel)


@dataclass(frozen=True)
class Stage:
    op: Op
    candidate: str
    kernels: list[BoundKernel]


def located(op: Op, error: Error) -> Error:
    kind = OutOfMemory if isinstance(error, OutOfMemory) else Error
    return kind(f"{op.origins[0].where}: {error}") if op.origins else error


def make_stages(ops: Sequence[Op], device: Device, forced: str | None) -> list[Stage]:
    choices = [_choices(op, device, forced) for op in ops]
    favourites = [next(choice) for choice in choices]
    _build(ops, [launches for _, launches in favourites], device)
    stages = []
    for op, favourite, others in zip(ops, favourites, choices, strict=True):
        for name, launches in itertools.chain([favourite], others):
            if (kernels := bind_all(launches, device)) is not None:
                stages.append(Stage(op, name, kernels))
                break
    return stages


def bind_all(launches: Sequence[Launch], device: Device) -> list[BoundKernel] | None:
    """None if the device refuses a work-group size."""
    kernels = [_bind(launch, device) for launch in launches]
    return kernels if all(_fits(kernel, device) for kernel in kernels) else None


def _build(ops: Sequence[Op], launches: Sequence[list[Launch]], device: Device) -> None:
    try:
        device.programs.prepare(launch.source for own in launches for launch in own)
    except Error:
        # The code may be a plugin's, fused into another layer's kernel, so every layer in that kernel is named.
        for op, own in zip(ops, launches, strict=True):
            try:
                device.programs.prepare(launch.source for launch in own)
            except Error as error:
                raise Error(": ".join([*(origin.where for origin in op.origins), str(error)])) from error.__cause__


def _choices(op: Op, device: Device, forced: str | None) -> Iterator[tuple[str, list[Launch]]]:
    try:
        for tensor in (*op.inputs, *op.outputs):
            _require_indexable(tensor)
        for candidate in ranked_candidates(op, device, forced):
            launches = [launch for launch in candidate.launches() if all(launch.grid)]
            scratch = (item for launch in launches for item in launch.arguments if isinstance(item, Tensor))
            if all(tensor.storage.size <= MOST_ELEMENTS for tensor in scratch):
                yield candidate.name, launches
        raise Error(f"no kernel fits the limits of {device.name}")
    except Error as error:
        raise located(op, error) from None


def _require_indexable(tensor: Tensor) -> None:
    if tensor.storage.size > MOST_ELEMENTS:
        raise Error(
            f"a blob of {format_shape(tensor.shape)} needs {tensor.storage.size:,} values in memory, "
            f"and the limit is {MOST_ELEMENTS:,}; try a smaller batch or input"
        )


def _bind(launch: Launch, device: Device) -> BoundKernel:
    kernel, give_back = device.programs.lend_kernel(launch.source, launch.kernel)
    # set_arg gets to this only after two failed attempts, at ten times the cost.
    set_bytes = kernel._set_arg_buf  # type: ignore[attr-defined]
    buffers = []
    position = 0
    for argument in launch.arguments:
        if isinstance(argument, Tensor):
            buffers.append((position, argument.storage))
            position += 1
            argument = argument.offset
        if isinstance(argument, tuple):
            set_bytes(position, struct.pack(f"{len(argument)}i", *argument))
        else:
            set_bytes(position, struct.pack("f" if isinstance(argument, float) else "i", argument))
        position += 1
    return BoundKernel(kernel, launch.grid, launch.group, buffers, give_back)


def _fits(bound: BoundKernel, device: Device) -> bool:
    """A kernel that needs many registers has a lower work-group limit than its device."""
    size = math.prod(bound.group)
    if size == 1:
        return True
    ask, info = bound.kernel.get_work_group_info, cl.kernel_work_group_info
    # NVIDIA's driver gives 256 as every kernel's limit, yet fits the registers to a size that the kernel requires.
    if device.capabilities.ptx_level and size == math.prod(ask(info.COMPILE_WORK_GROUP_SIZE, device.handle)):
        return True
    return bool(size <= ask(info.WORK_GROUP_SIZE, device.handle))

"""Turns a launch into a kernel object whose scalar arguments are set."""

import contextlib
import itertools
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from ocl4dnn.engine.constants import DeviceConstant, on_device
from ocl4dnn.errors import Error
from ocl4dnn.ops.base import Candidate, Launch, Op
from ocl4dnn.ops.tensor import Storage, Tensor
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.internals import cl, clear_argument, scalar_setter
from ocl4dnn.runtime.launches import Sized

_INFO = cl.kernel_work_group_info
_PACK_INTS = [struct.Struct(f"{count}i").pack for count in range(17)]
_pack_int = _PACK_INTS[1]


class DoesNotFit(Error):
    """A built kernel asks more of a work-group than the device gives it."""

    def __init__(self, message: str, most_work_items: int = 0) -> None:
        super().__init__(message)
        self.most_work_items = most_work_items


@dataclass(slots=True)
class BoundKernel:
    kernel: cl.Kernel
    launch: Launch
    buffers: list[tuple[int, Storage]]
    """These arguments, by position, are still to be bound."""
    give_back: Callable[[cl.Kernel], None]
    constants: list[DeviceConstant] = field(default_factory=list)
    state: cl.Buffer | None = None
    """Memory that the kernel keeps from one launch to the next."""

    @property
    def sized(self) -> Sized:
        return self.kernel, self.launch.grid, self.launch.group

    def bind_constants(self, device: Device) -> None:
        held = {position: on_device(device, item.constant) for position, item in self.buffers if item.constant}
        for position, constant in held.items():
            self.kernel.set_arg(position, constant.buffer)
        self.constants.extend(held.values())

    def __del__(self, clear: Callable[[cl.Kernel, int], None] = clear_argument) -> None:  # modules may be gone by now
        for position, _ in self.buffers:
            clear(self.kernel, position)
        self.give_back(self.kernel)


def bind_fitting(launches: Sequence[Launch], device: Device) -> list[BoundKernel]:
    """Bind each launch, or raise `DoesNotFit`."""
    kernels = [_bind(launch, device) for launch in launches]
    for launch, bound in zip(launches, kernels, strict=True):
        _require_fit(launch, bound.kernel, device)
    return kernels


def bind_all(launches: Sequence[Launch], device: Device) -> list[BoundKernel] | None:
    """Bind each launch, or return None if one does not fit the device."""
    try:
        return bind_fitting(launches, device)
    except DoesNotFit:
        return None


def _bind(launch: Launch, device: Device) -> BoundKernel:
    kernel, give_back = device.programs.lend_kernel(launch.source, launch.kernel)
    set_bytes, buffers, position = scalar_setter(kernel), [], 0
    for argument in launch.arguments:
        if isinstance(argument, Tensor):
            buffers.append((position, argument.storage))
            position += 1
            set_bytes(position, _pack_int(argument.offset))
        elif isinstance(argument, tuple):
            set_bytes(position, _PACK_INTS[len(argument)](*argument))
        else:
            set_bytes(position, struct.pack("f", argument) if isinstance(argument, float) else _pack_int(argument))
        position += 1
    return BoundKernel(kernel, launch, buffers, give_back)


def _require_fit(launch: Launch, kernel: cl.Kernel, device: Device) -> None:
    """A kernel that needs many registers has a lower work-group limit than its device."""
    if (size := math.prod(launch.group)) == 1:
        return
    ask, handle = kernel.get_work_group_info, device.handle
    if device.understates_limits and size == math.prod(ask(_INFO.COMPILE_WORK_GROUP_SIZE, handle)):
        return
    if size > (most := ask(_INFO.WORK_GROUP_SIZE, handle)):
        raise DoesNotFit(f"{launch.kernel} needs work-groups of {size}, and the driver allows it {most}", most)
    if (needed := ask(_INFO.LOCAL_MEM_SIZE, handle)) > handle.local_mem_size and not device.understates_limits:
        message = f"{launch.kernel} needs {needed} bytes of local memory, and there are {handle.local_mem_size}"
        raise DoesNotFit(message, size // 2)  # most kernels need less for a smaller group


def bind_shrinking(op: Op, name: str, launches: list[Launch], device: Device) -> tuple[list[Launch], list[BoundKernel]]:
    """Bind the launches, or else those that the same candidate makes for a device with smaller work-groups."""
    limit = device.capabilities.max_group_size
    while True:
        try:
            return launches, bind_fitting(launches, device)
        except DoesNotFit as error:
            if not 0 < error.most_work_items < limit:
                raise
            limit = 1 << (error.most_work_items.bit_length() - 1)  # reductions need a power of two
            smaller = op.candidates(replace(device.capabilities, max_group_size=limit))
            if not (same := next((candidate for candidate in smaller if candidate.name == name), None)):
                raise
            launches = launches_of(same)


def turn_alternately(kernels: Iterable[BoundKernel]) -> None:
    """Let each kernel that can run against the direction of the one before it."""
    backwards = True
    for bound in kernels:
        launch = bound.launch
        backwards = launch.can_turn and not backwards
        if launch.can_turn:
            scalar_setter(bound.kernel)(0, _pack_int(backwards * (launch.grid[0] // launch.group[0] - 1)))


def launches_of(candidate: Candidate) -> list[Launch]:
    return [launch for launch in candidate.launches() if all(launch.grid)]


def spills(kernels: Sequence[BoundKernel], device: Device) -> bool:
    """Whether the driver says that a kernel keeps values in memory for want of registers."""
    for bound, question in itertools.product(
        kernels, (_INFO.PRIVATE_MEM_SIZE, getattr(_INFO, "SPILL_MEM_SIZE_INTEL", 0))
    ):
        with contextlib.suppress(cl.Error):  # other makers' drivers do not know the second
            if bound.kernel.get_work_group_info(cast(Any, question), device.handle):
                return True
    return False

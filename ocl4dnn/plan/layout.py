"""Decides how each storage lies in memory, and adds the copies that ops then need.

Convolutions write channels-last, and the ops after them keep that for as long as they can. A result that is only
going to be copied into a larger one, as by Concat, is produced there in the first place.
"""

import math
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace

from ocl4dnn.ops.base import Following, Layout, Op
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.steps import channel_constant
from ocl4dnn.ops.tensor import Shape, Storage, Tensor, dense_strides
from ocl4dnn.plan.views import is_copy
from ocl4dnn.record import Record
from ocl4dnn.runtime.capabilities import Capabilities

Homes = dict[Storage, Tensor]
"""Where the elements of a storage, in their order, really lie. A storage that is not listed stays as it is."""


class Memory(Record):
    """The form of channels-last tensors."""

    lanes: int
    precision: str = "fp32"

    @staticmethod
    def on(device: Capabilities, precision: str = "fp32") -> "Memory":
        least_lanes = 8 if precision == "fp16" else 4  # sixteen bytes
        return Memory(max(device.vector_width, least_lanes), precision)

    @property
    def dtype(self) -> str:
        return "float16" if self.precision == "fp16" else "float32"

    def new(self, shape: Shape) -> Tensor:
        return Tensor.new_channels_last(shape, self.lanes, self.dtype)

    def holds(self, tensor: Tensor) -> bool:
        return tensor.dtype == self.dtype and tensor.has_vectors_of(self.lanes)


def lay_out(
    main: Sequence[Op],
    extra: Sequence[Op],
    external: Set[Storage],
    exact: Set[Storage],
    memory: Memory,
    homes: Homes,
    nest_all: bool,
) -> tuple[list[Op], list[Op]]:
    """The `extra` ops follow the main ones and have no say in their layout.

    The `exact` storages keep their type, unless a convolution writes them. The new homes are added to `homes`.
    """
    ops = [*main, *extra]
    writers: defaultdict[Storage, list[Op]] = defaultdict(list)
    for op in ops:
        for tensor in op.outputs:
            writers[tensor.storage].append(op)
    _add_channels_last_homes(ops, external, exact, writers, homes, memory)
    remaining = _nest(main, external, writers, homes, memory, nest_all)
    placer = _Placer(homes, memory)
    return placer.place(remaining), placer.place(extra)


def _at_home(tensor: Tensor, homes: Homes) -> Tensor | None:
    home = homes.get(tensor.storage)
    return tensor.through(home) if home else tensor


def _add_channels_last_homes(
    ops: Sequence[Op],
    external: Set[Storage],
    exact: Set[Storage],
    writers: dict[Storage, list[Op]],
    homes: Homes,
    memory: Memory,
) -> None:
    for op in ops:
        if not isinstance(op, Convolution | Following | Pointwise):
            continue
        target, storage = op.target, op.target.storage
        if storage in external or storage in homes:
            continue
        if isinstance(op, Pointwise):
            if storage not in exact and _runs_along_channels(op, homes):
                home = memory.new(storage.shape)
                if all(isinstance(other, Pointwise) and other.target.through(home) for other in writers[storage]):
                    homes[storage] = home
        elif target.is_whole and (isinstance(op, Convolution) or _follows(op, homes)):
            homes[storage] = memory.new(target.shape)


def _follows(op: Following, homes: Homes) -> bool:
    source = op.source.storage in homes and _at_home(op.source, homes)
    return bool(source and source.pitch) and op.prefers_channels_last


def _runs_along_channels(op: Pointwise, homes: Homes) -> bool:
    """Whether what lies side by side in a channels-last input lands in the channels of an image."""
    shape = op.target.storage.shape
    plane = math.prod(shape[2:])
    if len(shape) != 4 or plane == 1 or op.target.dtype != "float32":
        return False
    views = (_at_home(tensor, homes) for tensor in op.inputs if tensor.storage in homes)
    return any(
        size > 1 and stride == 1 and plane <= written < plane * shape[1]
        for view in views
        if view
        for size, stride, written in zip(view.shape, view.strides, op.target.strides, strict=True)
    )


def _nest(
    ops: Sequence[Op],
    external: Set[Storage],
    writers: dict[Storage, list[Op]],
    homes: Homes,
    memory: Memory,
    nest_all: bool,
) -> list[Op]:
    """Move the sources of copies into their targets, outermost first, and return the ops that are still needed."""
    moved: set[Storage] = set()
    kept = []
    for op in reversed(ops):
        if isinstance(op, Pointwise) and is_copy(op) and (nest_all or op.target.storage in external):
            storage = op.source.storage
            free = storage not in moved and storage not in external and not storage.constant and op.source.is_whole
            home = free and _home_in_target(op, writers[storage], homes, memory)
            if home:
                homes[storage] = home
                moved.add(storage)
                continue
        kept.append(op)
    return kept[::-1]


def _home_in_target(copy: Pointwise, writers: list[Op], homes: Homes, memory: Memory) -> Tensor | None:
    present = homes.get(copy.source.storage)
    target = copy.target.try_reshape(present.shape) if present else copy.target
    home = target and _at_home(target, homes)
    if not home:
        return None
    if present:
        return home if memory.holds(home) else None
    if home.dtype != copy.source.dtype:
        return None
    strided = all(isinstance(op, Pointwise) and op.target.through(home) for op in writers)
    return home if home.is_dense or strided else None


class _Placer:
    """Rewrites ops to their tensors' homes, with a copy before or after wherever an op cannot work there."""

    def __init__(self, homes: Homes, memory: Memory) -> None:
        self.ops: list[Op] = []
        self._homes = homes
        self._memory = memory
        self._staged: dict[tuple[Tensor, bool], Tensor] = {}
        self._after: list[Op] = []

    def place(self, ops: Sequence[Op]) -> list[Op]:
        self.ops = []
        for op in ops:
            self._add(op)
        return self.ops

    def _add(self, op: Op) -> None:
        self._op = op
        if isinstance(op, Convolution):
            placed: Op = self._convolution(op)
        elif op.layout is Layout.STRIDED:
            placed = op.map_tensors(self._view, self._view)
        else:
            placed = (isinstance(op, Following) and self._following(op)) or op.map_tensors(self._dense, self._to_dense)
        self.ops += [placed, *self._after]
        self._after = []
        for tensor in op.outputs:  # a copy made while a storage was partly written is now out of date
            self._staged.pop((self._whole(tensor.storage), False), None)

    def _convolution(self, op: Convolution) -> Convolution:
        source = self._view(op.source) if op.reads_any_strides else self._channels_last(op.source)
        steps = tuple(
            step.map_tensors(lambda operand: operand if channel_constant(operand) else self._channels_last(operand))
            for step in op.steps
        )
        target = self._view(op.target)
        if not self._memory.holds(target):
            target = self._copied_afterwards(self._memory.new(target.shape), target)
        return replace(op, source=source, target=target, steps=steps, precision=self._memory.precision)

    def _following(self, op: Following) -> Op | None:
        source, target = _at_home(op.source, self._homes), _at_home(op.target, self._homes)
        if not source or not target or source.dtype != target.dtype:
            return None
        if not replace(op, source=source, target=target).has_kernel:
            return None
        return op.map_tensors(
            lambda tensor: source if tensor is op.source else self._dense(tensor),
            lambda tensor: target if tensor is op.target else self._to_dense(tensor),
        )

    @staticmethod
    def _whole(storage: Storage) -> Tensor:
        return Tensor(storage, storage.shape, dense_strides(storage.shape))

    def _view(self, tensor: Tensor) -> Tensor:
        """The tensor with whatever strides it has at home, or else in a dense copy of its storage."""
        view = _at_home(tensor, self._homes)
        if view:
            return view
        home, key = self._homes[tensor.storage], (self._whole(tensor.storage), False)
        if key not in self._staged:
            self._staged[key] = self._copied(home, Tensor.new(home.shape, tensor.dtype)).reshape(*key[0].shape)
        return replace(tensor, storage=self._staged[key].storage)

    def _dense(self, tensor: Tensor) -> Tensor:
        view = self._view(tensor)
        if view.is_dense and view.dtype == tensor.dtype:
            return view
        if (tensor, False) not in self._staged:
            self._staged[tensor, False] = self._copied(view, Tensor.new(tensor.shape, tensor.dtype))
        return self._staged[tensor, False]

    def _channels_last(self, tensor: Tensor) -> Tensor:
        view = self._view(tensor)
        if self._memory.holds(view):
            return view
        if (tensor, True) not in self._staged:
            self._staged[tensor, True] = self._copied(view, self._memory.new(tensor.shape))
        return self._staged[tensor, True]

    def _to_dense(self, tensor: Tensor) -> Tensor:
        home = self._homes.get(tensor.storage)
        view = _at_home(tensor, self._homes)
        if view and view.is_dense and view.dtype == tensor.dtype:
            return view
        staging = Tensor.new(tensor.shape, tensor.dtype)
        if view:
            return self._copied_afterwards(staging, view)
        assert home, "only a whole storage is given a home that its writer cannot address"
        return self._copied_afterwards(staging.reshape(*home.shape), home).reshape(*tensor.shape)

    def _copied(self, source: Tensor, target: Tensor) -> Tensor:
        self.ops.append(Pointwise(source, target, origins=self._op.origins[:1]))
        return target

    def _copied_afterwards(self, source: Tensor, target: Tensor) -> Tensor:
        self._after.append(Pointwise(source, target, origins=self._op.origins[-1:]))
        return source

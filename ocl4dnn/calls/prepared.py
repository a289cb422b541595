"""A layer compiled for arrays of one form."""

import warnings
from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from ocl4dnn.engine.arrays import View
from ocl4dnn.engine.compiled import CompiledOps
from ocl4dnn.engine.lowering import Lowerable, lower_alone
from ocl4dnn.engine.selection import located
from ocl4dnn.engine.stream import Options, Stream
from ocl4dnn.errors import Error
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.host import Check
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape
from ocl4dnn.runtime.memory import Array

MOST_FORMS = 64


class Tops:
    """The shapes and types of a call's results. For a layer that ends on the host the shapes are a guess."""

    def __init__(self, layer: Lowerable, bottom: Sequence[Any], given: Sequence[Any]) -> None:
        self.shapes = list(layer.top_shapes([tuple(map(int, array.shape)) for array in bottom]))
        self.read, self.dtypes = layer.call_dtypes(*([array.dtype.name for array in side] for side in (bottom, given)))
        if given and not layer.ends_on_host:
            require_fit(layer, given, self.shapes, self.dtypes)


class Prepared:
    """`compiled` takes the buffers of the sources, then those of the targets, then that of the flag if it has one."""

    def __init__(
        self,
        layer: Lowerable,
        tops: Tops,
        sources: Sequence[View],
        targets: Sequence[View],
        stream: Stream,
        options: Options,
        overlaps: Set[tuple[int, int]] = frozenset(),
        flagged: bool = False,
    ) -> None:
        """`overlaps` holds the positions of each source and target that lie in one buffer.

        The layer is a weak proxy, since a cycle would keep device memory until the next collection.
        """
        self._layer = layer
        self._dtypes = tops.dtypes
        self._reads, self._writes = ([view.tensor() for view in views] for views in (sources, targets))
        read, made = (
            ["float32" if dtype == "float16" and not layer.takes_half else dtype for dtype in side]
            for side in (tops.read, tops.dtypes)
        )
        bottom, flags = (
            [Tensor.new(view.shape, dtype) for view, dtype in zip(sources, read, strict=True)],
            [Tensor.new((1,), "int32")] * flagged,
        )
        _, top, lowered, *_ = lower_alone(layer, bottom, ["float32"] * len(made) if layer.ends_on_host else made, flags)
        self.checks: list[tuple[int, Check]] = []
        """Checks of a source as it is, by its position. The caller makes them, which needs no kernel."""
        ops = [op for op in lowered if not self._takes_over(op, bottom)]
        ops = [*map(Pointwise, self._reads, bottom), *ops, *map(Pointwise, top, self._writes)]
        external = [tensor.storage for tensor in (*self._reads, *self._writes, *flags)]
        self.compiled = CompiledOps(ops, external, stream.device, options)
        if any(self._overwrites_early(self._reads[source], self._writes[target]) for source, target in overlaps):
            self.compiled = CompiledOps(ops, external, stream.device, options, kept=[tensor.storage for tensor in top])
        if options.candidate and all(bound.candidate != options.candidate for bound in self.compiled.bound):
            self._warn_of_candidate(options.candidate, stream)

    def _warn_of_candidate(self, name: str, stream: Stream) -> None:
        ops = [bound.op for bound in self.compiled.bound]
        if others := dict.fromkeys(item.name for op in ops for item in op.candidates(stream.device.capabilities)):
            warnings.warn(f"no kernel {name!r} fits this call; the candidates are {', '.join(others)}", stacklevel=2)

    def _takes_over(self, op: Op, bottom: list[Tensor]) -> bool:
        for position, (tensor, read) in enumerate(zip(bottom, self._reads, strict=True)):
            plain = read.is_dense and read.dtype == "float32"
            if plain and isinstance(op, Check) and op.source.storage is tensor.storage and op.source.is_whole:
                self.checks.append((position, op))
                return True
        return False

    def _overwrites_early(self, read: Tensor, write: Tensor) -> bool:
        """Whether a kernel could write an element of the target before the last read of the source."""
        written = False
        for op in (bound.op for bound in self.compiled.bound):
            reads = [tensor for tensor in op.inputs if tensor.storage is read.storage]
            writes = [tensor for tensor in op.outputs if tensor.storage is write.storage]
            each_its_own = isinstance(op, Pointwise) and len(set(map(_placement, reads + writes))) == 1
            if reads and (written or (writes and not each_its_own)):
                return True
            written = written or bool(writes)
        return False

    def results_from_host(self, stream: Stream, given: Sequence[Any]) -> list[Array]:
        """Wait for the kernels of a layer that ends on the host, and finish it."""
        dtypes = self._dtypes
        made = self.compiled.finish(stream)
        made = [np.asarray(array, dtype) for array, dtype in zip(made, dtypes, strict=True)]
        if given:
            require_fit(self._layer, given, [array.shape for array in made], dtypes)
        return made


def make_check(check: Check, values: Array) -> None:
    if fault := check.find_fault(values.reshape(check.source.shape)):
        raise located(check, Error(fault))


def require_fit(layer: Lowerable, given: Sequence[Any], shapes: Sequence[Shape], dtypes: Sequence[str]) -> None:
    if len(given) != len(shapes):
        layer.fail(f"out needs {len(shapes)} array(s), one for each top, not {len(given)}")
    for array, shape, dtype in zip(given, shapes, dtypes, strict=True):
        if array.shape != shape or array.dtype != dtype:
            layer.fail(
                f"out must be {dtype} of {format_shape(shape)}, not {array.dtype} of {format_shape(array.shape)}"
            )


def remember(memo: dict[Any, Any], key: Any, value: Any) -> None:
    """Add an entry, at the cost of the oldest if there are too many."""
    memo[key] = value
    if len(memo) > MOST_FORMS:
        del memo[next(iter(memo))]


def _placement(tensor: Tensor) -> tuple[str, Shape, int]:
    steps = tuple(stride for size, stride in zip(tensor.shape, tensor.strides, strict=True) if size != 1)
    return tensor.dtype, steps, tensor.offset

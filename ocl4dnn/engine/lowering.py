"""The only place that turns layers into ops."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.tensor import Shape, Tensor, dense_strides, format_shape


class Lowerable(Protocol):
    """What the rooms below `layers/` need of a layer."""

    @property
    def ends_on_host(self) -> bool: ...
    @property
    def takes_half(self) -> bool: ...
    @property
    def shares_bottom(self) -> bool: ...
    @property
    def late_fault(self) -> str | None: ...
    @property
    def blobs(self) -> Sequence[Any]: ...
    def top_shapes(self, bottom: Sequence[Shape], seed: int = 0) -> list[Shape]: ...
    def state_shapes(self, bottom: Sequence[Shape]) -> list[Shape]: ...
    def top_dtypes(self, bottom: Sequence[str]) -> list[str]: ...
    def call_dtypes(self, bottom: Sequence[str], out: Sequence[str]) -> tuple[list[str], list[str]]: ...
    def call_inputs(self, bottom: Sequence[Any]) -> Sequence[Any]: ...
    def ops(self, bottom: Sequence[Tensor], top: Sequence[Tensor], position: int = 0) -> list[Op]: ...
    def fail(self, cause: str) -> NoReturn: ...


class Lowered(NamedTuple):
    """One layer's tensors and ops."""

    bottom: Sequence[Tensor]
    top: Sequence[Tensor]
    ops: Sequence[Op]
    old_states: Sequence[Tensor] = ()
    new_states: Sequence[Tensor] = ()


def lower_alone(
    layer: Lowerable, bottom: Sequence[Tensor], top_dtypes: Sequence[str] | None = None, flags: Sequence[Tensor] = ()
) -> Lowered:
    """A layer outside a net keeps no state, and its tensors may have other types than float32.

    A layer with a `late_fault` may be given a flag to raise, after its tops.
    """
    shapes = layer.top_shapes([tensor.shape for tensor in bottom])
    top = list(map(Tensor.new, shapes, top_dtypes or layer.top_dtypes([tensor.dtype for tensor in bottom])))
    return Lowered(bottom, top, layer.ops(bottom, [*top, *flags]))


class Lowering:
    """Lowers the layers of a net in their order, and knows which tensor each blob stands for so far.

    `homes` names, for a blob that shares memory, the blob that owns it. A write to one of them then shows in all.
    """

    def __init__(self, sources: Mapping[str, Shape], homes: Mapping[str, str]) -> None:
        self._homes = homes
        self.shapes = dict(sources)
        """The present shape of each blob."""
        by_size = sorted(sources, key=lambda name: math.prod(sources[name]))
        self.sources = {self._home(name): Tensor.new(sources[name]) for name in by_size}
        self.contents = dict(self.sources)
        """The tensor that each home holds at present."""
        self.layers: dict[int, Lowered] = {}
        """The layers so far, by their position in the net."""

    @property
    def ops(self) -> list[Op]:
        return [op for lowered in self.layers.values() for op in lowered.ops]

    def add(self, layer: Lowerable, position: int, bottoms: Sequence[str], tops: Sequence[str]) -> Lowered:
        shapes = [self.shapes[name] for name in bottoms]
        bottom = [self._read(name, layer) for name in bottoms]
        top_shapes = layer.top_shapes(shapes, seed=position)[: len(tops)]  # a loss need not name its top
        self.shapes.update(zip(tops, top_shapes, strict=True))
        if layer.shares_bottom and all(self._home(name) == self._home(bottoms[0]) for name in tops):
            lowered = Lowered(bottom, [self._read(name, layer) for name in tops], [])
        else:
            top, states = list(map(Tensor.new, top_shapes)), layer.state_shapes(shapes)
            old, new = list(map(Tensor.new, states)), list(map(Tensor.new, states))
            ops = layer.ops(bottom + old, top + new, position) if top or new or layer.ends_on_host else []
            self.contents.update(zip(map(self._home, tops), top, strict=True))
            lowered = Lowered(bottom, top, ops, old, new)
        self.layers[position] = lowered
        return lowered

    def replace(self, name: str, tensor: Tensor) -> None:
        """A blob whose shape depends on the data stands for this tensor from now on."""
        self.shapes[name], self.contents[self._home(name)] = tensor.shape, tensor

    def _home(self, name: str) -> str:
        return self._homes.get(name, name)

    def _read(self, name: str, reader: Lowerable) -> Tensor:
        whole, shape = self.contents[self._home(name)], self.shapes[name]
        if shape == whole.shape:
            return whole
        if math.prod(shape) > whole.size:
            reader.fail(f"its bottom of {format_shape(shape)} shares the memory of one of {format_shape(whole.shape)}")
        return Tensor(whole.storage, shape, dense_strides(shape))

"""Device time by layer, from the ops of a fused forward pass."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ocl4dnn.engine.stream import Timing
from ocl4dnn.executor.wiring import Node, Value
from ocl4dnn.layers.base import Layer
from ocl4dnn.net import Net, executor_of
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Constant
from ocl4dnn.ops.convolution.joined import parts_of
from ocl4dnn.ops.tensor import ITEM_SIZES, Shape, format_shape
from ocl4dnn.plan.views import is_copy


@dataclass
class LayerTime:
    """A kernel's whole cost goes to the first of the layers that it computes."""

    node: Node
    shapes: list[Shape]
    kernels: list[str] = field(default_factory=list)
    copies: int = 0
    seconds: float = 0.0
    flops: int = 0
    nbytes: int = 0
    fused: list[Layer] = field(default_factory=list)
    """The other layers that its kernels compute."""
    fused_into: str | None = None

    @property
    def has_kernels(self) -> bool:
        return bool(self.kernels or self.copies)

    @property
    def output(self) -> str:
        return ", ".join(dict.fromkeys(map(format_shape, self.shapes)))

    @property
    def how(self) -> str:
        """The kernels' names, or why there are none."""
        if self.fused_into is not None and not self.kernels:
            return f"fused into {self.fused_into}"
        steps = [*dict.fromkeys(self.kernels), *["copy"] * bool(self.copies), *["host"] * self.node.layer.ends_on_host]
        return " + ".join(steps) or ("" if self.node.is_input else "none needed")

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.node.layer.name,
            "type": self.node.layer.type,
            "tops": {value.name: shape for value, shape in zip(self.node.tops, self.shapes, strict=True)},
            "kernels": self.kernels + ["copy"] * self.copies,
            "fused": [layer.name for layer in self.fused],
            "fused_into": self.fused_into,
            "ms": self.seconds * 1e3,
            "flops": self.flops,
            "bytes": self.nbytes,
        }


def layer_times(net: Net, passes: Sequence[list[Timing]]) -> list[LayerTime]:
    """The median over passes that `Executor.profile` has just made."""
    shapes = _shapes_of_last_pass(net)
    rows = [LayerTime(node, [shapes[value] for value in node.tops]) for node in executor_of(net).graph.nodes]
    hosts: dict[int, LayerTime] = {}
    alike = [timings for timings in passes if len(timings) == len(passes[-1])]
    for timings in zip(*alike, strict=True):
        bound = timings[-1].bound
        first, *others = (rows[position] for position in positions(bound.op, default=len(rows) - 1))
        if is_copy(bound.op):
            first = hosts.get(first.node.position, first)
        first.seconds += statistics.median(timing.seconds for timing in timings)
        first.flops += bound.op.flops
        first.nbytes += bytes_moved(bound.op)
        if is_copy(bound.op):
            first.copies += 1
            continue
        first.kernels.append(bound.candidate)
        for other in others:
            if other.fused_into is None:
                other.fused_into = first.node.layer.name
                hosts[other.node.position] = first
                first.fused.append(other.node.layer)
    return rows


def positions(op: Op, default: int) -> list[int]:
    return list(dict.fromkeys(origin.position for origin in op.origins)) or [default]


def bytes_moved(op: Op) -> int:
    """The least that an op can read and write: each operand and each weight once."""
    tensors = {(item.storage, item.offset): min(item.nbytes, item.storage.nbytes) for item in op.inputs + op.outputs}
    values = [value for part in parts_of(op) for value in vars(part).values()]
    weights = sum(math.prod(value.shape) for value in values if isinstance(value, Constant))
    item_size = ITEM_SIZES["float16" if getattr(op, "precision", "") == "fp16" else "float32"]
    return sum(tensors.values()) + weights * item_size


def _shapes_of_last_pass(net: Net) -> dict[Value, Shape]:
    """Shapes may depend on the data, and a blob keeps only that of its last value."""
    shapes = {value: net.blobs[value.name].shape for node in executor_of(net).graph.nodes for value in node.tops}
    for segment in executor_of(net).last_pass:
        for node in segment.nodes:
            tops = segment.plan.layer_tops(node.position)
            shapes.update(zip(node.tops, tops, strict=True))
    return shapes | {value: net.blobs[name].shape for name, value in executor_of(net).graph.final.items()}

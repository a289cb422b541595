"""How pictures enter a net and how its blobs divide among them. Follows from shapes alone, and needs no device."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ocl4dnn.batch.recipe import Recipe
from ocl4dnn.errors import Error
from ocl4dnn.executor.wiring import Graph, Node, Value
from ocl4dnn.files.archives import Array
from ocl4dnn.layers.batch_norm import BatchNorm
from ocl4dnn.model import quoted, suggestion
from ocl4dnn.ops.tensor import Shape, format_shape
from ocl4dnn.pictures.values import MODES

Blobs = dict[str, Array]

_BATCH_PIXELS = 1 << 20
_MOST_IN_BATCH = 256
_PART_BYTES = 32 << 20
_MOST_IN_PART = 256
_MOST_IN_PART_OF_ANY_SIZE = 16
_USUAL_SHAPE = (1, 3, 224, 224)


class Arrangement:
    def __init__(self, recipe: Recipe, graph: Graph) -> None:
        self._graph, self._given = graph, recipe.other_inputs
        self._declared = {value.name: shape for value, shape in graph.declared.items()}
        self.input = self._picture_input(recipe)
        declared = self._declared[self.input]
        self.shape = recipe.shape or (declared or _USUAL_SHAPE)[1:]
        """Channels, height and width. With `keep_size`, only the channels count."""
        self.keep_size = recipe.keep_size or not (recipe.shape or declared)
        recipe.preprocessing.apply(np.zeros((1, 1, self.shape[0]), np.uint8))  # a mean that fits no picture fails here
        self._wanted = {name: self._value(name) for name in recipe.blobs or graph.outputs}
        self.names = list(self._wanted)
        self._detections = {name for name, value in self._wanted.items() if _detects(graph.nodes[value.writer])}
        self._from_host = {name for name, value in self._wanted.items() if value in _after_host_work(graph)}
        self.ragged = set(self.names) if self.keep_size else self._from_host
        """The blobs whose shape may differ from picture to picture."""
        self.least_batch = self._least_batch(declared)
        """1, unless the net has another batch size written into it."""
        self._least_shapes = self.shapes(self.least_batch, self.shape)
        self.batch = self._batch(recipe.batch or _usual_batch(self.shape))

    def identity(self) -> dict[str, Any]:
        size = None if self.keep_size else list(self.shape[1:])
        return {"input": self.input, "channels": self.shape[0], "size": size, "blobs": self.names, "batch": self.batch}

    def usual_part_size(self) -> int:
        """Whole batches, as many as a broken run can afford to lose and memory to hold."""
        each = 4 * sum(math.prod(shape) for shape in self._least_shapes.values()) // self.least_batch
        most = min(_MOST_IN_PART_OF_ANY_SIZE if self.keep_size else _MOST_IN_PART, _PART_BYTES // max(each, 1))
        return max(most // self.batch, 1) * self.batch

    def other_inputs(self, picture: Shape) -> Blobs:
        """The given ones, and Faster R-CNN's `im_info`: the picture's height and width, and a scale of 1."""
        inputs = dict(self._given)
        for name, shape in self._declared.items():
            if name != self.input and name not in inputs:
                if "info" not in name or not shape or not 3 <= math.prod(shape) <= 6:
                    raise Error(f"{self._graph.file}: the input {quoted(name)} needs values besides the pictures")
                inputs[name] = np.ones(shape, np.float32)
                inputs[name].flat[:2] = picture[1:]
        return inputs

    def shapes(self, batch: int, picture: Shape) -> dict[str, Shape]:
        """Of the wanted blobs. Raises if the net cannot take such pictures."""
        inputs = {name: array.shape for name, array in self.other_inputs(picture).items()}
        inputs[self.input] = (batch, *picture)
        shapes = self._graph.shapes({value: inputs[value.name] for value in self._graph.declared})
        return {name: shapes[value] for name, value in self._wanted.items()}

    def share_shape(self, name: str) -> Shape:
        """Of one picture's share of a blob that is not ragged."""
        shape = self._least_shapes[name]
        return shape[1:] if shape[:1] == (self.least_batch,) else shape

    def empty_shape(self, name: str) -> Shape:
        """Of a share of a ragged blob that holds nothing."""
        if name in self._detections:
            return (0, 6)
        return (0,) * max(len(self._least_shapes[name] if name in self._from_host else self.share_shape(name)), 1)

    def divide(self, blobs: Mapping[str, Array], batch: int) -> list[Blobs]:
        """Each picture's share of the blobs of one pass, copied."""
        shares = [self._shares(name, blobs[name], batch) for name in self.names]
        return [dict(zip(self.names, own, strict=True)) for own in zip(*shares, strict=True)]

    def _shares(self, name: str, values: Array, batch: int) -> list[Array]:
        if name in self._detections:
            rows = values.reshape(-1, 7)
            rows = rows[rows[:, 1] >= 0]  # a label of -1 stands for "nothing found"
            return [rows[rows[:, 0] == index, 1:] for index in range(batch)]
        if name in self._from_host:
            return [values.copy()]
        if self._least_shapes[name][:1] == (self.least_batch,) and len(values) == batch:
            return list(values.copy())
        return list(values.reshape(batch, *(values.shape if batch == 1 else self._least_shapes[name])).copy())

    def _picture_input(self, recipe: Recipe) -> str:
        for name in [*filter(None, [recipe.input]), *self._given]:
            if name not in self._declared:
                raise Error(f"{self._graph.file}: there is no input {quoted(name)}{suggestion(name, self._declared)}")
        free = {k: shape for k, shape in self._declared.items() if k not in self._given and recipe.input in (None, k)}
        for name, declared in free.items():
            shape = (1, *recipe.shape) if recipe.shape else declared
            if shape is None or (len(shape) == 4 and shape[1] in MODES and all(shape[1:])):
                return name
        raise Error(f"{self._graph.file}: pictures need an input of N x C x H x W with 1, 3 or 4 channels")

    def _value(self, name: str) -> Value:
        if name not in self._graph.final:
            raise Error(f"{self._graph.file}: there is no blob {quoted(name)}{suggestion(name, self._graph.final)}")
        return self._graph.final[name]

    def _least_batch(self, declared: Shape | None) -> int:
        try:
            self.shapes(1, self.shape)
        except Error:
            if self.keep_size or not declared or declared[0] <= 1:
                raise
            for name, shape in self.shapes(declared[0], self.shape).items():
                if name not in self._detections and (name in self._from_host or shape[:1] != declared[:1]):
                    raise Error(
                        f"{self._graph.file}: the net takes only batches of {declared[0]}, and {quoted(name)} of "
                        f"{format_shape(shape)} does not have one row for each picture"
                    ) from None
            return declared[0]
        return 1

    def _batch(self, wish: int) -> int:
        """The wish, if the first axis of every wanted blob then grows in step."""
        alone = self.keep_size or len(self._declared) > 1 or self._from_host - self._detections
        if self.least_batch > 1 or alone or any(map(_needs_single_pictures, self._graph.nodes)):
            return self.least_batch
        with contextlib.suppress(Error):
            shapes = self.shapes(wish, self.shape)
            singles = {name: shape for name, shape in self._least_shapes.items() if name not in self._detections}
            if all(one and shapes[name] == (wish * one[0], *one[1:]) for name, one in singles.items()):
                return wish
        return 1


def _usual_batch(picture: Shape) -> int:
    """A power of two that depends on no device, so that every worker forms the same batches."""
    return min(1 << max((_BATCH_PIXELS // math.prod(picture[1:])).bit_length() - 1, 0), _MOST_IN_BATCH)


def _detects(node: Node) -> bool:
    return node.layer.ends_on_host and node.layer.type.endswith("DetectionOutput")


def _needs_single_pictures(node: Node) -> bool:
    layer = node.layer
    if isinstance(layer, BatchNorm):
        return not layer.uses_stored
    return layer.ends_on_host and not _detects(node)


def _after_host_work(graph: Graph) -> set[Value]:
    """The values whose shapes may depend on the data."""
    values: set[Value] = set()
    for node in graph.nodes:
        if node.layer.ends_on_host or values.intersection(node.bottoms):
            values.update(node.tops)
    return values

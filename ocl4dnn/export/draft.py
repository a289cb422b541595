"""An ONNX graph for one set of input shapes, as plain data that can be compared with the graph for another."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ocl4dnn.ops.constant import Constant, Derived
from ocl4dnn.ops.tensor import Shape

FLOAT, INT64 = 1, 7
"""ONNX's numbers for the types."""


class Inexpressible(Exception):
    """The text says what ONNX's standard operators cannot do."""


class Term(NamedTuple):
    """A value of the graph, with the shape that it has in this draft."""

    name: str
    shape: Shape


class Node(NamedTuple):
    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


class Sizes(NamedTuple):
    """Whole numbers that may follow the shapes of `sources`. Several drafts together show how."""

    values: Shape
    sources: tuple[Term, ...]
    reshapes: bool
    """They are the new shape of the first source, so 0 and -1 have their special meanings."""


Operand = Term | str | float | Constant | Sequence[int]
"""A float is a scalar, and a sequence is a row of int64."""


class Draft:
    def __init__(self, unknown_rows: int) -> None:
        self.unknown_rows = unknown_rows
        """It stands for a count that depends on the data, and differs from draft to draft."""
        self.nodes: list[Node] = []
        self.constants: dict[str, Constant] = {}
        self.sizes: dict[str, Sizes] = {}
        self.pinned: list[Shape] = []
        """Sizes for which alone the graph is right."""
        self.layer = ""
        self.bottoms: tuple[Term, ...] = ()
        self._count = 0

    def add(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        return self.add_several(1, kind, *inputs, **attributes)[0]

    def add_several(self, outputs: int, kind: str, *inputs: Operand, **attributes: Any) -> tuple[str, ...]:
        names = tuple(self._new_name(kind) for _ in range(outputs))
        self.nodes.append(Node(kind, tuple(map(self.name_of, inputs)), names, attributes))
        return names

    def name_of(self, operand: Operand) -> str:
        if isinstance(operand, Term | str):
            return operand if isinstance(operand, str) else operand.name
        if isinstance(operand, float):
            operand = Derived((), np.array, (operand,))
        elif not isinstance(operand, Constant):
            operand = Derived((len(operand),), np.array, (tuple(operand),), "int64")
        self.constants[name := self._new_name("constant")] = operand
        return name

    def following(self, values: Sequence[int], *sources: Term, reshapes: bool = False) -> str:
        """A row of sizes that follow from the shapes of these terms, or of the layer's bottoms."""
        self.sizes[name := self._new_name("sizes")] = Sizes(tuple(values), (*sources, *self.bottoms), reshapes)
        return name

    def reshape(self, term: Term, *shape: int) -> Term:
        if term.shape == shape:
            return term
        return Term(self.add("Reshape", term, self.following(shape, term, reshapes=True)), shape)

    def expand(self, term: Term, shape: Shape) -> Term:
        if term.shape == shape:
            return term
        factors = [1 if own == size else size for own, size in zip(term.shape, shape, strict=True)]
        return Term(self.add("Expand", term, self.following(factors, term)), shape)

    def transpose(self, term: Term, *order: int) -> Term:
        if list(order) == sorted(order):
            return term
        return Term(self.add("Transpose", term, perm=order), tuple(term.shape[axis] for axis in order))

    def part(self, term: Operand, axis: int, start: int, end: int) -> str:
        return self.add("Slice", term, [start], [end], [axis])

    def count_to(self, count: int, *sources: Term) -> str:
        """The int64 values from 0 to `count - 1`."""
        zero, one = (Derived((), np.array, (value,), "int64") for value in (0, 1))
        return self.add("Range", zero, self.add("Squeeze", self.following([count], *sources), [0]), one)

    def _new_name(self, kind: str) -> str:
        self._count += 1
        return f"/{self.layer}/{kind}_{self._count}"

"""Leaves a model's batch and size open where the net allows.

Ops know only numbers, so the net is drafted for several shapes. If the drafts differ only in rows of sizes, and each
size follows in the same way from the shape of a nearby value, one graph serves them all.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

import numpy as np

from ocl4dnn.errors import Error
from ocl4dnn.executor.wiring import Graph
from ocl4dnn.export.draft import Draft, Node, Sizes, Term
from ocl4dnn.export.tracing import Trace, trace
from ocl4dnn.ops.constant import Constant
from ocl4dnn.ops.tensor import Shape

_BATCHES = (13, 17, 23, 29, 31, 37)
_UNKNOWN_ROWS = (41, 43, 47, 53, 59, 61)
"""Primes that few nets have as sizes, so that no two axes are alike by chance."""
_GROWTHS = ((192, 320), (448, 128), (256, 512), (131, 197), (202, 143), (153, 236))
_MUST_FIT = 3
"""The first growths are multiples of 64. A net that joins several scales may refuse the others, as it does in Caffe."""


class _Closed(Exception):
    """No one graph serves the drafts."""


def open_traces(graph: Graph, shapes: Mapping[str, Shape], *, fixed: bool) -> list[Trace]:
    """Traces that one graph serves. The first one's draft is that graph, with no rows of sizes left in it."""
    closed = [trace(graph, shapes, rows) for rows in _UNKNOWN_ROWS[:3]]
    for batch, size in () if fixed else ((True, True), (True, False), (False, True)):
        with contextlib.suppress(Error, _Closed):
            return _unified(list(_probes(graph, shapes, batch, size)))
    try:
        return _unified(closed)
    except _Closed:
        raise Error(f"{graph.file}: it cannot be exported to ONNX: its layers depend on the count of boxes") from None


def _probes(graph: Graph, shapes: Mapping[str, Shape], batch: bool, size: bool) -> Iterator[Trace]:
    first = next(iter(shapes.values()), ())
    if not first or (size and len(first) != 4):
        raise _Closed
    for index, (down, across) in enumerate(_GROWTHS if size else _GROWTHS[:_MUST_FIT]):
        probe = {name: list(shape) for name, shape in shapes.items()}
        for shape in probe.values():
            if batch and shape[:1] == [first[0]]:
                shape[0] = _BATCHES[index]
            if size and tuple(shape[2:]) == first[2:]:
                shape[2:] = first[2] + down, first[3] + across
        with contextlib.suppress(*[Error] * (index >= _MUST_FIT)):
            yield trace(graph, {name: tuple(shape) for name, shape in probe.items()}, _UNKNOWN_ROWS[index])


def _unified(traces: list[Trace]) -> list[Trace]:
    main, *others = drafts = [item.draft for item in traces]
    for other in others:
        if (other.nodes, other.pinned) != (main.nodes, main.pinned):
            raise _Closed
        if not all(_are_equal(constant, other.constants[name]) for name, constant in main.constants.items()):
            raise _Closed
    nodes, main.nodes = main.nodes, []
    for node in nodes:
        main.layer = node.outputs[0][1:].rpartition("/")[0]
        inputs = [
            _row(main, [own.sizes[name] for own in drafts]) if name in main.sizes else name for name in node.inputs
        ]
        main.nodes.append(Node(node.kind, tuple(inputs), node.outputs, node.attributes))
    return traces


def _are_equal(first: Constant, second: Constant) -> bool:
    if first.shape != second.shape:
        return False
    return first == second or np.array_equal(first.compute(), second.compute(), equal_nan=True)


def _row(draft: Draft, seen: Sequence[Sizes]) -> str:
    """Nodes that compute a row of sizes, of which each draft has seen one."""
    if len({len(own.values) for own in seen}) > 1:
        raise _Closed
    columns = list(zip(*(own.values for own in seen), strict=True))
    sources = list(zip(*(own.sources for own in seen), strict=False))
    entries: list[int | None] = [column[0] if len(set(column)) == 1 else None for column in columns]
    if seen[0].reshapes:
        before = _sizes_of(sources[0])
        entries = [0 if own is None and [columns[at]] == before[at : at + 1] else own for at, own in enumerate(entries)]
        if None in entries:  # the last is the likeliest to be a product
            entries[len(entries) - 1 - entries[::-1].index(None)] = -1
    if None not in entries:
        return draft.name_of([own for own in entries if own is not None])
    parts = [
        _size(draft, column, sources) if own is None else [own] for column, own in zip(columns, entries, strict=True)
    ]
    return draft.add("Concat", *parts, axis=0)


def _sizes_of(source: Sequence[Term]) -> list[Shape]:
    """For each axis of a value, its size in each draft."""
    return list(zip(*(term.shape for term in source), strict=False))


def _size(draft: Draft, wanted: Shape, sources: Sequence[Sequence[Term]]) -> str:
    """A size as `factor * product of sizes of one source + shift`. Plain sizes are tried first."""
    for count, plain in itertools.product((1, 2, 3), (True, False)):
        for source in sources:
            sizes = _sizes_of(source)
            for axes in itertools.combinations([axis for axis, own in enumerate(sizes) if len(set(own)) > 1], count):
                products = [math.prod(own) for own in zip(*(sizes[axis] for axis in axes), strict=True)]
                line = _line(products, wanted)
                if line and (line == (Fraction(1), Fraction(0)) or not plain):
                    return _on_line(draft, source[0], axes, *line)
    raise _Closed


def _line(given: Sequence[int], wanted: Shape) -> tuple[Fraction, Fraction] | None:
    if given[0] == given[1]:
        return None
    factor = Fraction(wanted[1] - wanted[0], given[1] - given[0])
    shift = wanted[0] - factor * given[0]
    fits = shift.denominator == 1 and all(factor * x + shift == y for x, y in zip(given, wanted, strict=True))
    return (factor, shift) if fits else None


def _on_line(draft: Draft, source: Term, axes: Sequence[int], factor: Fraction, shift: Fraction) -> str:
    result, *others = (draft.add("Shape", source, start=axis, end=axis + 1) for axis in axes)
    for other in others:
        result = draft.add("Mul", result, other)
    for kind, number, neutral in (("Mul", factor.numerator, 1), ("Div", factor.denominator, 1), ("Add", int(shift), 0)):
        result = result if number == neutral else draft.add(kind, result, [number])
    return result

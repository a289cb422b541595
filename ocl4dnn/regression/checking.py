"""Comparing a net with expected values: each layer alone, then the fused plan that `forward` really runs."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ocl4dnn.errors import Error
from ocl4dnn.executor.wiring import Node, Value
from ocl4dnn.files.archives import Array
from ocl4dnn.net import Net, executor_of
from ocl4dnn.regression import differences, ties
from ocl4dnn.regression.description import Description, Sample, matches
from ocl4dnn.regression.differences import Difference
from ocl4dnn.regression.outcome import Comparison, LayerOutcome
from ocl4dnn.regression.passes import forget_states, kernel_names, kernels_of_last_pass
from ocl4dnn.regression.stepping import feed, run_layer, spread, stored_names

LOW_PRECISION_TOLERANCE = 1e-2
MOST_KEPT = 8
"""Failures whose arrays are kept, for pictures."""


def for_precision(rules: Description, precision: str, tolerance: float | None = None) -> Description:
    """tf32 and fp16 keep three decimal digits, so no blob can be held to the bounds of fp32.

    A given `tolerance` takes the place of the general one, whatever the precision.
    """
    if precision != "fp32":
        wider = {name: max(value, LOW_PRECISION_TOLERANCE) for name, value in rules.tolerances.items()}
        rules = replace(rules, tolerance=max(rules.tolerance, LOW_PRECISION_TOLERANCE), tolerances=wider, exact=[])
    return rules if tolerance is None else replace(rules, tolerance=tolerance)


def check(
    net: Net, start: Mapping[Value, Array], expected: Mapping[Value, Array], rules: Description, *, isolate: bool
) -> list[LayerOutcome]:
    """With `isolate`, each layer gets the expected bottoms wherever they are whole, and the fused plan is not run."""
    checker = _Checker(net, start, expected, rules)
    if checker.run_layers(isolate) and not isolate:
        checker.run_fused()
    layers = [
        layer
        for layer in checker.layers
        if layer.comparisons or not executor_of(net).graph.nodes[layer.position].is_input
    ]
    if not any(layer.comparisons for layer in layers):
        raise Error(
            f"{executor_of(net).graph.file}: nothing is compared: every blob is skipped or has no expected values"
        )
    return layers


class _Checker:
    def __init__(
        self, net: Net, start: Mapping[Value, Array], expected: Mapping[Value, Array], rules: Description
    ) -> None:
        self._net, self._graph, self._rules = net, executor_of(net).graph, rules
        self._start = start
        self._expected = expected
        self._names = stored_names(self._graph)
        self._values = dict(start)
        self._unchecked: dict[Value, set[int]] = {}
        """The layers behind each value that no comparison has covered yet."""
        self._rearranged: set[Value] = set()
        """Values that passed by an allowance, so that what follows from them may rightly differ."""
        self._kept = 0
        self.layers = [LayerOutcome(node.layer.name, node.layer.type, node.position) for node in self._graph.nodes]

    def run_layers(self, isolate: bool) -> bool:
        """Returns whether every layer could run."""
        forget_states(self._net)
        for node in self._graph.nodes:
            bottoms = [self._values[value] for value in node.bottoms]
            try:
                tops = [self._start[v] for v in node.tops] if node.is_input else run_layer(self._net, node, bottoms)
            except Error:
                if not any(layer.failed for layer in self.layers):
                    raise
                for layer in self.layers[node.position :]:  # the divergence is the news, and not what it broke
                    layer.excuse = "not run"
                return False
            if node.tops and not node.is_input:
                self.layers[node.position].kernels = kernel_names(kernels_of_last_pass(self._net), node.position)
            self._judge_tops(node, tops, isolate)
        return True

    def _judge_tops(self, node: Node, tops: Sequence[Array], isolate: bool) -> None:
        outcome = self.layers[node.position]
        behind = set[int]().union(*(self._unchecked.get(value, ()) for value in node.bottoms))
        outcome.unchecked_before = [self.layers[position].name for position in sorted(behind)]
        for value, array in zip(node.tops, tops, strict=True):
            self._values[value] = array
            if self._named(self._rules.skip, value):
                outcome.excuse = "skipped"
            if not self._is_compared(value):
                if not node.is_input:
                    self._unchecked[value] = behind | {node.position}
            else:
                outcome.comparisons.append(self._compare(value, array))
            whole = value in self._expected and self._names[value] not in self._rules.sample
            if whole and (isolate or value in self._rearranged):
                self._values[value] = self._expected[value]
                self._unchecked.pop(value, None)
            spread(self._graph, value, self._values)

    def run_fused(self) -> None:
        """Once as callers run it, and once more with each kernel's result stored, to tell which is at fault."""
        results = self._forward([])
        results = self._forward(self._kernel_results()) | results
        for value in (top for node in self._graph.nodes for top in node.tops):
            for overwritten in self._graph.overwritten_by(value):
                results.pop(overwritten, None)
        for node in self._graph.nodes:
            if self._rearranged.intersection(node.bottoms):
                self._rearranged.update(node.tops)
                continue
            for value in node.tops:
                if value in results and self._is_compared(value):
                    self.layers[node.position].comparisons.append(self._compare(value, results[value], fused=True))

    def _forward(self, blobs: list[str]) -> dict[Value, Array]:
        forget_states(self._net)
        feed(self._net, {value.name: array for value, array in self._start.items()})
        return {self._graph.final[name]: array.copy() for name, array in self._net.forward(blobs).items()}

    def _kernel_results(self) -> list[str]:
        """The blobs that the last pass had in memory. Asking for others would undo its fusion."""
        ends = {node.position for node in self._graph.nodes if node.layer.ends_on_host}
        kernels = kernels_of_last_pass(self._net)
        for kernel in kernels:
            *others, last = kernel.layers or [0]
            ends.add(last)
            self.layers[last].fused_with += [self.layers[position].name for position in others]
        for layer in self.layers:
            layer.fused_kernels = kernel_names(kernels, layer.position)
        return [name for name, value in self._graph.final.items() if value.writer in ends and self._is_compared(value)]

    def _named(self, patterns: list[str], value: Value) -> bool:
        return matches(patterns, (value.name, self._names.get(value, value.name)))

    def _is_compared(self, value: Value) -> bool:
        return value in self._expected and not self._named(self._rules.skip, value)

    def _compare(self, value: Value, actual: Array, fused: bool = False) -> Comparison:
        name, expected = self._names[value], self._expected[value]
        exact = self._named(self._rules.exact, value)
        tolerance = 0.0 if exact else self._rules.tolerance_for(value.name, name)
        allowance = ""
        if sample := self._rules.sample.get(name):
            difference = _sampled(actual, expected, sample)
            actual = actual.ravel()[:: sample.step]
        elif exact:
            difference = differences.elementwise(actual, expected)
        else:
            difference, allowance = self._measure(value, actual, expected, tolerance)
        if difference.error <= tolerance:
            if allowance:
                self._rearranged.add(value)
            return Comparison(value.name, difference, tolerance, fused, allowance)
        keep = self._kept < MOST_KEPT and not self.layers[value.writer].failed
        self._kept += keep
        return Comparison(value.name, difference, tolerance, fused, arrays=(expected, actual) if keep else None)

    def _measure(self, value: Value, actual: Array, expected: Array, tolerance: float) -> tuple[Difference, str]:
        """The difference that suits the kind of blob, and the allowance that it made, if any."""
        node = self._graph.nodes[value.writer]
        top = node.tops.index(value)
        plain = differences.elementwise(actual, expected)
        if ties.holds_indices(node, top):
            bottoms = [self._values[bottom] for bottom in node.bottoms]
            difference = ties.indices(node, bottoms, actual, expected, functools.partial(run_layer, self._net, node))
            return difference, "ties" if plain.error else ""
        allowance = "reordered" if plain.error > tolerance else ""
        if node.layer.type.endswith("DetectionOutput") or self._named(self._rules.detections, value):
            return differences.detections(actual, expected, tolerance), allowance
        if allowance and top == 0 and _makes_regions(node):
            return differences.unordered_rows(actual, expected), allowance
        return plain, ""


def _makes_regions(node: Node) -> bool:
    return node.layer.type == "Proposal" or node.layer.message.python_param.layer == "ProposalLayer"


def _sampled(actual: Array, expected: Array, sample: Sample) -> Difference:
    if actual.shape != sample.shape:
        return differences.shape_difference(actual.shape, sample.shape)
    difference = differences.elementwise(actual.ravel()[:: sample.step], expected)
    if difference.index is None:
        return difference
    return replace(difference, index=tuple(map(int, np.unravel_index(difference.index[0] * sample.step, sample.shape))))

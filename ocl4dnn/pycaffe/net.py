"""`ocl4dnn.Net`: the core net with the rest of pycaffe's methods."""

import functools
import itertools
import os
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from ocl4dnn import net as core
from ocl4dnn.blob import Blob
from ocl4dnn.engine.arrays import as_floats, as_real
from ocl4dnn.errors import Error, reworded
from ocl4dnn.layers.base import Layer
from ocl4dnn.model import Source, quoted, read_weights, write_weights
from ocl4dnn.ops.tensor import format_shape
from ocl4dnn.pycaffe import modes
from ocl4dnn.pycaffe.oldest import OldestNet
from ocl4dnn.runtime.discovery import DeviceChoice
from ocl4dnn.runtime.memory import Array


class Net(OldestNet):
    """A network from a prototxt and, optionally, a caffemodel. Weights and phase may come in either order."""

    def _choose_device(self, device: DeviceChoice) -> None:
        super()._choose_device(modes.chosen_device() if device is None else device)

    @property
    def layer_dict(self) -> "OrderedDict[str, Layer]":
        return OrderedDict((layer.name, layer) for layer in self.layers)

    @property
    def top_names(self) -> "OrderedDict[str, list[str]]":
        return OrderedDict(
            (node.layer.name, [value.name for value in node.tops]) for node in self._executor.graph.nodes
        )

    @property
    def bottom_names(self) -> "OrderedDict[str, list[str]]":
        return OrderedDict(
            (node.layer.name, [value.name for value in node.bottoms]) for node in self._executor.graph.nodes
        )

    # Private in pycaffe too, but its own examples use them.
    @property
    def _layer_names(self) -> list[str]:
        return [layer.name for layer in self.layers]

    @property
    def _blob_names(self) -> list[str]:
        return list(self.blobs)

    @property
    def _blobs(self) -> list[Blob]:
        return list(self.blobs.values())

    def _forward(self, start: int, end: int) -> None:
        self.forward(None, start, end)

    def forward_all(self, blobs: Iterable[str] | None = None, **inputs: Any) -> dict[str, Array]:
        """Run on any number of items, in batches of the inputs' present size. The arrays that come back are new."""
        blobs = self._with([], blobs)
        return self._in_batches(inputs, lambda batch: [self.forward(blobs, None, None, **batch)])[0]

    def _in_batches(
        self, items: Mapping[str, Any], run: Callable[[dict[str, Array]], list[dict[str, Array]]]
    ) -> list[dict[str, Array]]:
        arrays = self._equally_long(items)
        total = len(next(iter(arrays.values())))
        parts: defaultdict[int, dict[str, list[Array]]] = defaultdict(dict)
        with self._executor.stream:
            shape = self.blobs[self._executor.graph.require_blob(next(iter(arrays)))].shape
            size = (shape[0] if shape else 1) or max(total, 1)
            for first in range(0, max(total, 1), size):
                # The last batch is padded, because a Reshape layer may have the batch size written into it.
                batch = {name: _padded(array[first : first + size], size) for name, array in arrays.items()}
                for index, results in enumerate(run(batch)):
                    group = parts[index]
                    for name, output in results.items():
                        kept = output[: total - first] if output.shape[:1] == (size,) else np.atleast_1d(output)
                        group.setdefault(name, []).append(kept.copy())
        for name, outputs in (item for group in parts.values() for item in group.items()):
            if len({output.shape[1:] for output in outputs}) > 1:
                self._fail(f"the shape of {quoted(name)} differs between batches; call forward for each of them")
        return [{name: np.concatenate(outputs) for name, outputs in group.items()} for group in parts.values()]

    def predict(
        self,
        pictures: Any,
        size: Sequence[int] | None = None,
        *,
        mean: Any = 0.0,
        scale: Any = 1.0,
        swap_rb: bool = False,
        crop: bool = False,
        blobs: Iterable[str] | None = None,
        **inputs: Any,
    ) -> dict[str, Array]:
        """Run on pictures of uint8, which the device resizes and makes `(pixel - mean) * scale`. It returns copies."""
        from ocl4dnn.pictures.feeding import feed_pictures

        names = [name for name in self.inputs if name not in inputs]
        if not names:
            self._fail("no input is left for the pictures")
        blobs = self._with([], blobs)
        with self._executor.stream:
            try:
                feed_pictures(self._executor, self._converter, names[0], pictures, size, mean, scale, swap_rb, crop)
            except Error as error:
                raise reworded(error, f"{self._executor.graph.file}: ") from error.__cause__
            return {name: array.copy() for name, array in self.forward(blobs, None, None, **inputs).items()}

    @functools.cached_property
    def _converter(self) -> Any:
        from ocl4dnn.pictures.converter import Converter

        return Converter(self._executor.stream)

    def set_input_arrays(self, data: Any, labels: Any) -> None:
        """Give the MemoryData layer its items. Each forward pass takes the next batch, going round."""
        node = next((node for node in self._executor.graph.nodes if node.layer.type == "MemoryData"), None)
        if node is None:
            self._fail("set_input_arrays needs a MemoryData layer; write net.blobs[name].data instead")
        arrays = self._equally_long(dict(zip((value.name for value in node.tops), (data, labels), strict=False)))
        shapes = {name: self.blobs[name].shape for name in arrays}
        size, total = self.blobs[node.tops[0].name].num, len(data)
        if not total or not size or total % size:
            node.layer.fail(f"{total} items are not a whole number of batches of {size}")
        for index, (name, array) in enumerate(arrays.items()):
            if (array.size != total) if index else (array.shape[1:] != shapes[name][1:]):
                node.layer.fail(f"{format_shape(array.shape)} does not fit batches of {format_shape(shapes[name])}")
        self._executor.feed = (
            {name: array[first : first + size].reshape(shapes[name]) for name, array in arrays.items()}
            for first in itertools.cycle(range(0, total, size))
        )

    def copy_from(self, weights: Source) -> None:
        """Take the blobs of the layers that a caffemodel has by the same name."""
        with self._executor.stream:
            self._executor.parameters.load(read_weights(weights))

    def share_with(self, other: core.Net) -> None:
        """Use the very blobs of the layers that another net has by the same name. An edit then shows in both."""
        if not isinstance(other, core.Net):
            self._fail(f"share_with takes a Net, not {type(other).__name__}")
        self._executor.require_shapes()
        core.executor_of(other).require_shapes()
        theirs = other.params
        pairs = [(layer, theirs[layer.name]) for layer in self.layers if layer.name in theirs]
        for layer, blobs in pairs:
            own, given = ([format_shape(blob.shape) for blob in side] for side in (layer.blobs, blobs))
            if own != given:
                layer.fail(f"it has blobs of [{', '.join(own)}], but the other net's are [{', '.join(given)}]")
        for layer, blobs in pairs:
            for blob, owner in zip(layer.blobs, blobs, strict=True):
                blob.share(owner)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights as a caffemodel. A failure leaves `path` as it was."""
        with self._executor.stream:
            self._executor.require_shapes()
            layers = [
                (
                    node.layer.name,
                    node.layer.type,
                    [value.name for value in node.bottoms],
                    [value.name for value in node.tops],
                    [blob.constant().compute() for blob in node.layer.blobs],
                )
                for node in self._executor.graph.nodes
            ]
            write_weights(path, self._executor.graph.name, layers)

    load_hdf5 = copy_from

    def save_hdf5(self, path: str | os.PathLike[str]) -> None:
        """Write the weights in Caffe's HDF5 layout. A failure leaves `path` as it was."""
        from ocl4dnn.model.hdf5 import write_hdf5

        with self._executor.stream:
            self._executor.require_shapes()
            write_hdf5(path, [(name, [blob.constant().compute() for blob in own]) for name, own in self.params.items()])

    def backward(
        self, diffs: Iterable[str] | None = None, start: str | None = None, end: str | None = None, **top_diffs: Any
    ) -> dict[str, Array]:
        """Pass gradients back from the layer `start` to the layer `end`. It returns the blobs' own diffs."""
        executor, graph = self._executor, self._executor.graph
        first, last = 0 if end is None else graph.position(end), len(graph.nodes) - 1
        last = last if start is None else graph.position(start)
        if first > last:
            self._fail(f"going backwards, the start layer {start!r} must not come before the end layer {end!r}")
        names = self._with(self.inputs if end is None else [value.name for value in graph.nodes[first].bottoms], diffs)
        with executor.stream:
            for name, values in top_diffs.items():
                diff, given = self.blobs[graph.require_blob(name)].diff, as_real(values, self._fail)
                tops = [top for node in graph.nodes[first : last + 1] for top in node.tops if top.name == name]
                if not tops or any(tops[-1] in node.bottoms for node in graph.nodes[: last + 1]):
                    self._fail(f"a diff for {quoted(name)} would be ignored; give the layer that writes it as start=")
                try:
                    diff[...] = given
                except ValueError:
                    self._fail(
                        f"the diff of {quoted(name)} is {format_shape(diff.shape)}, not {format_shape(given.shape)}"
                    )
            executor.backward.run(first, last, names)
            return {name: self.blobs[name].diff for name in names}

    def _backward(self, start: int, end: int) -> None:
        with self._executor.stream:
            self._executor.backward.run(self._executor.graph.position(end), self._executor.graph.position(start), [])

    def forward_backward_all(
        self, blobs: Iterable[str] | None = None, diffs: Iterable[str] | None = None, **arrays: Any
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """`forward_all` with a backward pass for each batch. The keywords are inputs, and diffs of outputs."""
        blobs, diffs = self._with([], blobs), self._with([], diffs)

        def both(batch: dict[str, Array]) -> list[dict[str, Array]]:
            outputs = self.forward(blobs, None, None, **{k: v for k, v in batch.items() if k not in self.outputs})
            return [outputs, self.backward(diffs, None, None, **{k: v for k, v in batch.items() if k in self.outputs})]

        outputs, gradients = self._in_batches(arrays, both)
        return outputs, gradients

    def _equally_long(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        arrays = {name: as_floats(values, self._fail) for name, values in inputs.items()}
        if len({array.shape[:1] for array in arrays.values()}) != 1 or any(not a.ndim for a in arrays.values()):
            found = ", ".join(f"{name} of {format_shape(array.shape)}" for name, array in arrays.items())
            self._fail(f"the inputs must have equally many items along their first axis; got {found or 'none'}")
        return arrays

    def _fail(self, cause: str) -> NoReturn:
        raise Error(f"{self._executor.graph.file}: {cause}")


def _padded(items: Array, size: int) -> Array:
    return items if len(items) == size else np.pad(items, [(0, size - len(items))] + [(0, 0)] * (items.ndim - 1))

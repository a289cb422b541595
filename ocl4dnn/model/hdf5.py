"""Weights in Caffe's HDF5 layout, where blob I of a layer is the dataset `data/LAYER/I`."""

import importlib
import io
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ocl4dnn.errors import Error
from ocl4dnn.files.atomic import atomic_write
from ocl4dnn.model import limits
from ocl4dnn.model.blobs import StoredBlob
from ocl4dnn.model.wording import quoted


def read_hdf5(file: io.BufferedIOBase, label: str) -> dict[str, list[StoredBlob]]:
    """Returns the blobs of each layer that has any."""
    h5py = _h5py(label)
    found: defaultdict[str, dict[int, Any]] = defaultdict(dict)

    def visit(path: str, item: Any) -> None:
        layer, _, index = path.rpartition("/")
        if layer and index.isdecimal() and isinstance(item, h5py.Dataset):
            found[layer][int(index)] = item

    try:
        with h5py.File(file, "r") as content:
            # The walk follows no link, and so never leaves the file.
            if isinstance(content.get("data", getlink=True), h5py.HardLink) and isinstance(content["data"], h5py.Group):
                content["data"].visititems(visit)
            if not found:
                raise Error(f"{label}: is an HDF5 file, but has no datasets data/LAYER/0 as Caffe's weights do")
            return {name: _blobs(datasets, f"{label}: layer {quoted(name)}") for name, datasets in found.items()}
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
        raise Error(f"{label}: is a truncated or damaged HDF5 file: {error}") from error


def _blobs(datasets: dict[int, Any], where: str) -> list[StoredBlob]:
    for index, dataset in datasets.items():
        if dataset.dtype.kind not in "fiu" or dataset.shape is None or dataset.external or dataset.is_virtual:
            raise Error(f"{where}, blob {index}: is not an array of numbers inside the file")
        if dataset.size * 4 > limits.WRITTEN_BYTES or (dataset.size and not dataset.id.get_storage_size()):
            raise Error(f"{where}, blob {index}: its values of {dataset.shape} were never written, or exceed 2 GiB")
    if len(datasets) <= max(datasets):
        raise Error(f"{where}: lacks some of its blobs, as when it shares them; save the weights as a .caffemodel")
    return [StoredBlob(np.array(datasets[index], np.float32), legacy=False) for index in sorted(datasets)]


def write_hdf5(path: str | os.PathLike[str], layers: Iterable[tuple[str, Sequence[ArrayLike]]]) -> None:
    """Writes each layer's name and blobs. A failure leaves `path` as it was."""
    label, image = os.fspath(path), io.BytesIO()
    with _h5py(label).File(image, "w") as content:
        content.create_group("data")
        for name, blobs in layers:
            if blobs and (f"data/{name}/0" in content or {"", "."} & set(name.split("/"))):
                raise Error(f"{label}: the layer name {quoted(name)} is taken twice, or is no path in an HDF5 file")
            group = content.require_group(f"data/{name}")
            for index, blob in enumerate(blobs):
                group[str(index)] = np.asarray(blob, np.float32)
    with atomic_write(path) as file:
        file.write(image.getbuffer())


def _h5py(label: str) -> Any:
    try:
        return importlib.import_module("h5py")
    except ImportError as error:
        raise Error(f"{label}: HDF5 weights need the package h5py; install the extra `hdf5`") from error

"""Reading and writing caffemodel files."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ocl4dnn.errors import Error
from ocl4dnn.files.atomic import atomic_write
from ocl4dnn.model import limits, schema, wire
from ocl4dnn.model.blobs import StoredBlob, decode_blob, encode_blob
from ocl4dnn.model.sources import HDF5_MARK, Source, open_source
from ocl4dnn.model.wording import quoted
from ocl4dnn.record import Record


class _Format(Record):
    """The keys under which one generation of layer message keeps what is read of it."""

    name: int
    blobs: int
    v0_layer: int | None = None


_V0 = _Format(name=wire.tag(1), blobs=wire.tag(50))
_V1 = _Format(name=wire.tag(4), blobs=wire.tag(6), v0_layer=wire.tag(1))
_V2 = _Format(name=wire.tag(1), blobs=wire.tag(7))
_LAYER = wire.tag(100)
_FORMATS = {_LAYER: _V2, wire.tag(2): _V1}


@dataclass
class Weights:
    """The blobs of a caffemodel."""

    file: str
    layers: dict[str, list[StoredBlob]] = field(default_factory=dict)
    """The layers that have blobs. Of several with one name the last counts, as in Caffe."""
    namesakes: dict[str, list[list[StoredBlob]]] = field(default_factory=dict)
    """For each name that several layers with blobs share, the blobs of all of them in file order."""

    def add(self, name: str, blobs: list[StoredBlob]) -> None:
        if name in self.layers:
            self.namesakes.setdefault(name, [self.layers[name]]).append(blobs)
        self.layers[name] = blobs


def read_weights(source: Source) -> Weights:
    """Reads the layer names and blobs of a caffemodel of any generation, or of an HDF5 file, and skips all else."""
    with open_source(source, "caffemodel") as (file, label):
        if file.read(len(HDF5_MARK)) == HDF5_MARK:
            from ocl4dnn.model.hdf5 import read_hdf5

            return Weights(label, read_hdf5(file, label))
        file.seek(0)
        reader = wire.Reader(file, label)
        weights = Weights(label)
        for start, end, keys in _locate_layers(reader, label):
            name, spans = _locate_blobs(reader, start, end, keys)
            if spans:
                where = f"{label}: layer {quoted(name)}, blob"
                weights.add(name, [decode_blob(reader, *span, f"{where} {i}") for i, span in enumerate(spans)])
        return weights


def _locate_layers(reader: wire.Reader, label: str) -> list[tuple[int, int, _Format]]:
    """Walks the whole file first, so that a truncated one is refused before any values are read."""
    layers = []
    for key, start, end in reader.fields(0, reader.size):
        if key == wire.tag(1, wire.VARINT):  # A net has its name there; solver states and ONNX have a number.
            raise reader.damaged(start - 1)
        if key in _FORMATS:
            layers.append((start, end, _FORMATS[key]))
            if len(layers) > limits.LAYERS:
                raise Error(f"{label}: has more than the limit of {limits.LAYERS:,} layers")
    if not layers:
        raise Error(f"{label}: holds no layers: it is truncated, or not a caffemodel")
    return layers


def _locate_blobs(reader: wire.Reader, start: int, end: int, keys: _Format) -> tuple[str, list[tuple[int, int]]]:
    name = b""
    spans = []
    for key, value_start, value_end in reader.fields(start, end):
        if key == keys.name:
            name = reader.read(value_start, value_end)
        elif key == keys.blobs:
            spans.append((value_start, value_end))
        elif key == keys.v0_layer:
            return _locate_blobs(reader, value_start, value_end, _V0)
    return name.decode(errors="backslashreplace"), spans


def write_weights(
    path: str | os.PathLike[str],
    name: str,
    layers: Iterable[tuple[str, str, Sequence[str], Sequence[str], Sequence[ArrayLike]]],
) -> None:
    """Writes a caffemodel from each layer's name, type, bottoms, tops and blobs. A failure leaves `path` as it was."""
    header = schema.message_class("NetParameter")(name=name).SerializeToString()
    size = len(header)
    with atomic_write(path) as file:
        file.write(header)
        for layer in layers:
            pieces = _encode_layer(*layer)
            size += sum(map(len, pieces))
            if size > limits.WRITTEN_BYTES:
                raise Error(f"{os.fspath(path)}: the weights exceed the 2 GiB that a caffemodel can hold")
            file.writelines(pieces)


def _encode_layer(
    name: str, type_name: str, bottoms: Sequence[str], tops: Sequence[str], blobs: Sequence[ArrayLike]
) -> list[bytes | memoryview]:
    header = schema.message_class("LayerParameter")(name=name, type=type_name, bottom=bottoms, top=tops)
    pieces: list[bytes | memoryview] = [header.SerializeToString()]
    for blob in blobs:
        pieces += _framed(_V2.blobs, encode_blob(np.asarray(blob, "<f4", order="C")))
    return _framed(_LAYER, pieces)


def _framed(key: int, pieces: list[bytes | memoryview]) -> list[bytes | memoryview]:
    return [wire.frame(key, sum(map(len, pieces))), *pieces]

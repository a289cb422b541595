"""All that turns a picture into results, as plain values that can be pickled and compared."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import PIL

import ocl4dnn
from ocl4dnn.errors import Error
from ocl4dnn.executor.wiring import Graph
from ocl4dnn.files.archives import Array
from ocl4dnn.layers.python import import_modules
from ocl4dnn.model import TEST, read_net
from ocl4dnn.net import Net
from ocl4dnn.ops.tensor import Shape
from ocl4dnn.pictures.values import Preprocessing


@dataclass(frozen=True, eq=False)
class Recipe:
    net: str | bytes
    weights: str | bytes | None = None
    blobs: tuple[str, ...] = ()
    """Those to keep. None means the net's outputs."""
    input: str | None = None
    """The blob that takes the picture. None means the first that can."""
    shape: Shape | None = None
    """Its channels, height and width, in place of the declared ones."""
    keep_size: bool = False
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    other_inputs: Mapping[str, Array] = field(default_factory=dict)
    """The same for every picture."""
    batch: int | None = None
    device: str | int | None = None
    precision: str = "fp32"
    phase: int = TEST
    level: int = 0
    stages: tuple[str, ...] = ()
    plugins: tuple[str, ...] = ()
    python_layers: bool = False

    def graph(self) -> Graph:
        """Needs no device."""
        self._load_plugins()
        spec = read_net(self.net, self.phase, self.level, self.stages)
        if self.python_layers:
            import_modules(spec.layers)
        return Graph(spec)

    def open_net(self) -> Net:
        self._load_plugins()
        options: dict[str, Any] = {"device": self.device, "precision": self.precision, "level": self.level}
        return Net(self.net, self.weights, self.phase, stages=self.stages, python_layers=self.python_layers, **options)

    def identity(self) -> dict[str, Any]:
        """What the results depend on, besides the `Arrangement` and the device. Files count by their content."""
        steps = self.preprocessing
        return {
            "net": _file_digest(self.net),
            "weights": None if self.weights is None else _file_digest(self.weights),
            "plugins": [_file_digest(name) if os.path.isfile(name) else name for name in self.plugins],
            "phase": self.phase,
            "level": self.level,
            "stages": sorted(self.stages),
            "precision": self.precision,
            "channel_order": steps.order,
            "mean": _values(steps.mean),
            "scale": _values(steps.scale),
            "other_inputs": {name: _values(array) for name, array in sorted(self.other_inputs.items())},
            "ocl4dnn": ocl4dnn.__version__,
            "pillow": PIL.__version__,
        }

    def _load_plugins(self) -> None:
        for name in self.plugins:
            ocl4dnn.plugins.load(name)


def _file_digest(source: str | bytes) -> str:
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    digest = hashlib.sha256()
    try:
        with open(source, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError as error:
        raise Error(f"{source}: cannot be read: {error.strerror or error}") from error
    return digest.hexdigest()


def _values(array: Array) -> Any:
    """A few numbers as they are, and more as a digest."""
    if array.size <= 4 and np.isfinite(array).all():
        return array.tolist()
    return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).hexdigest()

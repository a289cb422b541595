"""Caffe's `Python` layers, whose arithmetic is the user's own code on the host."""

import contextlib
import importlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ocl4dnn.blob import Blob, ParamBlob
from ocl4dnn.errors import Error, Hint
from ocl4dnn.layers.base import Count, Layer, Param
from ocl4dnn.layers.registry import class_for, register
from ocl4dnn.model import LayerSpec, quoted, suggestion
from ocl4dnn.model.wording import printable
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.host import Host
from ocl4dnn.ops.tensor import Shape, Tensor
from ocl4dnn.standin.alias import as_caffe
from ocl4dnn.standin.installing import allows_python_layers


class _Blobs(list[Blob]):
    def add_blob(self, *shape: int) -> None:
        self.append(Blob())
        self[-1].reshape(*shape)


class PythonLayer:
    """The base class of `Python` layers: pycaffe's `caffe.Layer`. It may define `backward` too."""

    type = "Python"
    param_str: str
    param_str_: str
    """Faster R-CNN's fork has this name for `param_str`."""
    phase: int
    blobs: Any

    def __init__(self, *_: Any) -> None:
        """As in Caffe, a subclass is given its LayerParameter, and need not pass it on."""

    def setup(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Called once. It may make learned blobs with `self.blobs.add_blob(*shape)`."""

    def reshape(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Called when the net is shaped, and before each `forward`."""

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        raise NotImplementedError(f"{type(self).__name__} defines no forward")


def import_modules(specs: Sequence[LayerSpec]) -> None:
    """Runs the code that a model names, so it needs the caller's consent."""
    for spec in specs:
        if spec.type == "Python" and class_for(spec) is Python and (name := spec.message().python_param.module):
            _import(name, spec.where)


def _import(module: str, where: str) -> None:
    try:
        with as_caffe():
            importlib.import_module(module)
    except Exception as error:
        raise Error(f"{where}: its module {quoted(module)} cannot be imported: {_describe(error)}") from error


@register("Python")
class Python(Layer):
    """Runs an instance of a `PythonLayer`, and shows that instance's attributes as its own, as pycaffe does."""

    param_field = "python_param"
    bottoms = tops = Count()
    ends_on_host = True

    def setup(self) -> None:
        cls = self._find_class()
        self._bottom: list[Blob] = []
        self._top: list[Blob] = []
        self._params: list[Param] = []
        self._is_set_up = False
        self._shaped_for: list[Shape] | None = None
        with self._located(), self._running("__init__"):
            instance = cls(self.message)
        instance.param_str = instance.param_str_ = self.param.param_str
        instance.phase, instance.blobs = self.phase, _Blobs()
        self._instance = instance

    def __getattr__(self, name: str) -> Any:
        if "_instance" not in vars(self):
            raise AttributeError(name)
        return getattr(self._instance, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name in vars(self) or "_instance" not in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(self._instance, name, value)

    def _find_class(self) -> type[PythonLayer]:
        module, name = self.param.module, self.param.layer
        if not module or not name:
            self.fail("python_param needs both a module and a layer")
        if allows_python_layers():
            _import(module, self.where)
        if sys.modules.get(module) is None:
            raise Error(
                f"{self.where}: its module {quoted(module)} is not imported, and a model file runs no code by itself",
                hint=Hint(
                    program="import the module first, or, if you trust this model, pass python_layers=True "
                    "or start the program with `ocl4dnn exec --python-layers`",
                    command="give --python-layers if you trust this model",
                ),
            )
        # Anything else in an imported module, such as a function that deletes files, must be out of a model's reach.
        found = vars(sys.modules[module]).items()
        classes: dict[str, type[PythonLayer]] = {
            key: cls for key, cls in found if issubclass(type(cls), type) and issubclass(cls, PythonLayer)
        }
        if name not in classes:
            self.fail(
                f"the module {quoted(module)} has no subclass of ocl4dnn.Layer "
                f"named {quoted(name)}{suggestion(name, classes)}"
            )
        return classes[name]

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        return self._params

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        if list(bottom) != self._shaped_for:
            self._shape_bottoms(bottom)
            with self._located():
                if not self._is_set_up:
                    self._call("setup")
                    self._adopt_blobs()
                self._call("reshape")
            self._shaped_for, self._top_shapes = list(bottom), [blob.shape for blob in self._top]
        return self._top_shapes

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return [Host(tuple(bottom), self._forward)]

    def _shape_bottoms(self, shapes: Sequence[Shape]) -> None:
        if not self._is_set_up:
            self._bottom = [Blob() for _ in shapes]
            in_place = dict(zip(self.message.bottom, self._bottom, strict=False))
            count = len(self.message.top) if self.message.top or self.name else self.top_count
            names = list(self.message.top) or [""] * count
            self._top = [in_place.get(name) or Blob() for name in names]
        for blob, shape in zip(self._bottom, shapes, strict=True):
            blob.reshape(shape)

    def _adopt_blobs(self) -> None:
        """The blobs that `setup` added become parameters of the net, which a caffemodel can fill."""
        for index, blob in enumerate(self._instance.blobs):
            self._params.append(Param(f"blob {index}", blob.shape))
            self.blobs.append(_HostParam(blob.data))
        self._instance.blobs[:] = self.blobs
        self._is_set_up = True

    def _forward(self, *arrays: Array) -> list[Array]:
        self._shape_bottoms([array.shape for array in arrays])
        for blob, array in zip(self._bottom, arrays, strict=True):
            blob.data[...] = array
        self._call("reshape")
        self._call("forward")
        return [blob.data.copy() for blob in self._top]

    def gradients(self, top_diffs: Sequence[Array]) -> list[Array]:
        """What the instance's `backward` makes of these, for the bottoms of its last `forward`."""
        if not hasattr(self._instance, "backward"):
            self.fail(f"{printable(self.param.layer)} defines no backward, so the backward pass cannot go through it")
        for blob in self._bottom:
            blob.diff[...] = 0
        with self._located(), self._running("backward"):
            for blob, gradient in zip(self._top, top_diffs, strict=True):
                blob.diff[...] = gradient
            self._instance.backward(self._top, [True] * len(self._bottom), self._bottom)
        return [blob.diff for blob in self._bottom]

    def _call(self, method: str) -> None:
        with self._running(method):
            getattr(self._instance, method)(self._bottom, self._top)

    @contextlib.contextmanager
    def _running(self, method: str) -> Iterator[None]:
        try:
            with as_caffe():
                yield
        except Exception as error:
            raise Error(f"{printable(self.param.layer)}.{method} raised {_describe(error)}") from error

    @contextlib.contextmanager
    def _located(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            raise Error(f"{self.where}: {error}") from error.__cause__


class _HostParam(ParamBlob):
    """No kernel reads it, so using it in each forward pass must not make the net plan again."""

    def __init__(self, array: Array) -> None:
        super().__init__(array.shape, lambda: array)
        self.peek()

    @property
    def data(self) -> Array:
        return self.peek()

    @property
    def diff(self) -> Array:
        """A layer's `backward` may write it, and nothing reads it."""
        return np.zeros(self.shape, np.float32)


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"

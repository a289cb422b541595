"""A blob of a net, as the caller sees it."""

from ocl4dnn.blob import Blob
from ocl4dnn.executor.executor import Executor
from ocl4dnn.model import quoted
from ocl4dnn.ops.tensor import Shape
from ocl4dnn.runtime.memory import Array


class NetBlob(Blob):
    def __init__(self, name: str, executor: Executor) -> None:
        self._key, self._executor, self._store, self._name = name, executor, executor.store, f"blob {quoted(name)}"

    @property
    def shape(self) -> Shape:
        return self._store.shapes[self._key]

    def _set_shape(self, shape: Shape) -> None:
        self._store.shapes[self._key] = shape

    @property
    def data(self) -> Array:
        with self._store.stream:
            return self._store.data(self._key)

    @property
    def diff(self) -> Array:
        with self._store.stream:
            return self._executor.backward.diff(self._key)

"""The base class of plugins, which turns an author's slips into errors that name the layer."""

import contextlib
import numbers
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

from ocl4dnn.errors import Error, reworded
from ocl4dnn.layers import base
from ocl4dnn.model import Message
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.tensor import Shape, Tensor


class Layer(base.Layer):
    """A layer type reads its parameters in `setup`, derives shapes in `reshape`, and lists its kernels in `lower`."""

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        self.fail(f"the plugin class {type(self).__name__} defines no reshape")

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> Sequence[Op]:
        self.fail(f"the plugin class {type(self).__name__} defines no lower")

    lower_backward: Any = None
    """A method of `(top_diff, bottom, top, bottom_diff)` whose launches write the gradients that the bottoms have."""

    def backward_ops(self, *tensors: Sequence[Tensor]) -> Sequence[Op]:
        with _blamed(self.where):
            ops = self.lower_backward(*tensors)
        if not (isinstance(ops, Sequence) and ops and all(isinstance(op, Op) for op in ops)):
            self.fail(f"lower_backward must return a list of launches, not {ops!r:.80}")
        return ops

    def _start(self, message: Message, where: str, top_count: int) -> None:
        if not (isinstance(self.bottoms, base.Count) and isinstance(self.tops, base.Count)):
            raise Error(f"{where}: the plugin's bottoms and tops must each be a Count, such as Count(exactly=2)")
        with _blamed(where):
            super()._start(message, where, top_count)

    def top_shapes(self, bottom: Sequence[Shape], seed: int = 0) -> list[Shape]:
        with _blamed(self.where):
            return super().top_shapes(bottom, seed)

    def ops(self, bottom: Sequence[Tensor], top: Sequence[Tensor], position: int = 0) -> list[Op]:
        with _blamed(self.where):
            return super().ops(bottom, top, position)

    def _reshape_result(self, bottom: Sequence[Shape]) -> list[Shape]:
        shapes = self.reshape(bottom)
        if not (isinstance(shapes, Sequence) and len(shapes) >= self.top_count and all(map(_is_shape, shapes))):
            self.fail(f"reshape must return a list of {self.top_count} shape(s) of ints, not {shapes!r:.80}")
        return [tuple(map(int, shape)) for shape in shapes]

    def _lower_result(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> Sequence[Op]:
        ops = self.lower(bottom, top)
        if not (isinstance(ops, Sequence) and all(isinstance(op, Op) for op in ops)):
            self.fail(f"lower must return a list of launches, not {type(ops).__name__}")
        written = {tensor.storage for op in ops for tensor in op.outputs}
        for index, tensor in enumerate(top):
            if tensor.size and tensor.storage not in written and not self.ends_on_host:
                self.fail(f"no launch of its lower writes top {index}")
        return ops


def _is_shape(shape: object) -> bool:
    return isinstance(shape, Sequence) and all(isinstance(size, numbers.Integral) for size in shape)


@contextlib.contextmanager
def _blamed(where: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        if str(error).startswith(where):
            raise
        raise reworded(error, before=f"{where}: ") from error
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        raise Error(f"{where}: {last.filename}:{last.lineno} raised {type(error).__name__}: {error}") from error

"""What the public layer classes share: `backward`, and signatures that editors and type checkers understand."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocl4dnn.layers.base import Layer

if TYPE_CHECKING:
    import typing_extensions

    from ocl4dnn.engine.arrays import OnDevice

    Masked = typing_extensions.TypeVar("Masked", Literal[False], Literal[True], bool, default=Literal[False])
    OnHost = NDArray[Any]
else:
    Masked = TypeVar("Masked")

Sizes = int | Sequence[int]


class _Differentiable(Layer):
    def backward(self, top_diff: Any, *bottom: Any, top: Any = None, out: Any = None) -> Any:
        """The gradient of the first bottom, given that of the result. It has the same bits in every run.

        `top` is what the layer returned for these bottoms, with its mask if it has one. It spares a forward pass.
        """
        known = () if top is None else tuple(top) if isinstance(top, tuple | list) else (top,)
        callers = vars(self).setdefault("_backward_callers", {})
        if len(known) not in callers:
            from ocl4dnn.gradients.alone import LoneGradient

            callers[len(known)] = copy.copy(self._caller), LoneGradient(self, len(known))
        caller, gradient = callers[len(known)]
        return caller.call(gradient, (top_diff, *bottom, *known), out)


class OneTop(_Differentiable):
    """A layer whose result is one array, on the side where its first input is."""

    if TYPE_CHECKING:

        @overload  # type: ignore[override]
        def __call__(self, x: OnDevice, /, *others: Any, out: Any = None) -> OnDevice: ...
        @overload
        def __call__(self, x: ArrayLike, /, *others: Any, out: Any = None) -> OnHost: ...
        def __call__(self, *bottom: Any, out: Any = None) -> Any: ...


class MaybeMasked(_Differentiable, Generic[Masked]):
    """A layer whose result is a pair if it was made with `mask=True`."""

    if TYPE_CHECKING:

        @overload
        def __call__(
            self: "MaybeMasked[Literal[False]]", x: OnDevice, /, *others: Any, out: Any = None
        ) -> OnDevice: ...
        @overload
        def __call__(self: "MaybeMasked[Literal[False]]", x: ArrayLike, /, *others: Any, out: Any = None) -> OnHost: ...
        @overload
        def __call__(
            self: "MaybeMasked[Literal[True]]", x: OnDevice, /, *others: Any, out: Any = None
        ) -> tuple[OnDevice, OnDevice]: ...
        @overload
        def __call__(
            self: "MaybeMasked[Literal[True]]", x: ArrayLike, /, *others: Any, out: Any = None
        ) -> tuple[OnHost, OnHost]: ...
        @overload
        def __call__(self, *bottom: Any, out: Any = None) -> Any: ...
        def __call__(self, *bottom: Any, out: Any = None) -> Any: ...


def given_fields(arguments: Mapping[str, Any], *own: str) -> dict[str, Any]:
    """From a constructor's `locals()`, the keywords for `Layer`: all that were given, but its `own`."""
    others = {"self", "unknown", "__class__", *own}
    stated = {name: value for name, value in arguments.items() if name not in others and value is not None}
    return {**stated, **arguments["unknown"]}


def window_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Caffe's pooling has one number in `kernel_size`, `stride` and `pad`, so several go to the forks' fields."""
    shapes = {"kernel_size": "kernel_shape", "stride": "stride_shape", "pad": "pad_shape"}
    several = {name for name in shapes if isinstance(fields.get(name), tuple | list) or np.ndim(fields.get(name, 0))}
    return {shapes[name] if name in several else name: value for name, value in fields.items()}

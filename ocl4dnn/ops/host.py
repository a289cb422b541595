"""The two ops that run on the host, once the kernels before them have finished."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, NamedTuple

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.tensor import Tensor


class Check(Op):
    """Refuses values that no kernel can use, such as an index out of range.

    The kernels have run by then, so they must stay within bounds and end whatever the values are.
    """

    source: Tensor
    find_fault: Callable[[Array], str | None]

    writes: ClassVar[tuple[str, ...]] = ()


class Listing(NamedTuple):
    """How a Host op lists the boxes that the Suppress before it kept."""

    rows: Literal["detections", "regions"]
    """Detections have an image, a label, a score and corners. Regions have an image and corners, and scores apart."""
    most_per_image: int = -1


class Host(Op):
    """Makes all of a layer's tops, in shapes that may depend on the data.

    It is the last op of a layer that sets `ends_on_host`. The arrays that the function gets are only lent to it.
    """

    sources: tuple[Tensor, ...]
    function: Callable[..., Sequence[Array]]
    listing: Listing | None = None
    """What the function does, for the export, if it is one of these."""

    writes: ClassVar[tuple[str, ...]] = ()

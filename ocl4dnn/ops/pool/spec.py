"""What a pooling computes, and what all of its kernels are told. op.py lists their candidates."""

import math
from dataclasses import field
from typing import ClassVar

from ocl4dnn.ops.base import Argument, Following
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.ops.window import Axis
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import Source, specialise

Pair = tuple[int, int]
FLAT = Axis()
_LONGEST_UNROLLED_SPAN = 25
_SETTINGS = {"KERNEL": "span", "STRIDE": "stride", "PAD": "pad", "PAD_END": "pad_end", "DILATION": "dilation"}


class PoolSpec(Following):
    """Reduces windows of `source` (N x C x H x W). The shape of `target` says how many there are.

    The slices of a volume lie one after another along H, in the source and in the target.
    """

    method: str
    """MAX, AVE, SUM, L2, LP or STOCHASTIC."""
    rows: Axis
    columns: Axis
    depth: Axis = FLAT
    slices: int = 1
    """How many windows there are along the depth."""
    divisor: str = "PADDED"
    """PADDED, VALID or KERNEL."""
    power: float = 2.0
    adaptive: bool = False
    """Window `i` of `n` covers the share from `i / n` to `(i + 1) / n` of its axis. The kernels are the largest."""
    window_varies: bool = False
    """The window follows the size of the blob, as in global and pyramid pooling, so no program is built for it."""
    rounding: str = field(default="", repr=False)
    """FLOOR, CEIL or CEIL_INSIDE if the count of windows follows from the same axes at any size. The export asks."""
    mask: Tensor | None = None
    """Where each maximum was found, in the shape of `target`."""
    mask_index: str = "PLANE"
    mask_last: bool = False
    """The axes of `mask` are N x H x W x C."""
    images_last: int = 1
    """How many images are interleaved in the channel axis, as when the batch lies last in memory."""
    rectifies: bool = field(default=False, repr=False)
    """A ReLU follows. Only the planner sets this."""

    writes: ClassVar[tuple[str, ...]] = ("target", "mask")
    positions: ClassVar[tuple[str, ...]] = ("mask",)

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        return self.depth, self.rows, self.columns

    @property
    def counts(self) -> tuple[int, int, int]:
        """How many windows each axis has."""
        return self.slices, self.target.shape[2] // self.slices, self.target.shape[3]

    @property
    def kernel(self) -> Pair:
        return self.rows.kernel, self.columns.kernel

    @property
    def stride(self) -> Pair:
        return self.rows.stride, self.columns.stride

    @property
    def flops(self) -> int:
        return self.target.size * math.prod(axis.kernel for axis in self.axes)

    @property
    def is_planar(self) -> bool:
        """Whether all tensors are dense N x C x H x W. Where an axis has one entry they may be channels-last too."""
        return self.source.is_dense and self.target.is_dense and (not self.mask_view or self.mask_view.is_dense)

    @property
    def is_channels_last(self) -> bool:
        return bool(self.source.pitch and self.target.pitch)

    @property
    def is_deep(self) -> bool:
        return self.depth != FLAT

    @property
    def is_dilated(self) -> bool:
        return any(axis.span > axis.kernel for axis in self.axes)

    @property
    def has_solid_windows(self) -> bool:
        """Whether each window is one rectangle of cells, as the kernels for large windows need."""
        return not (self.is_deep or self.is_dilated)

    @property
    def is_compact(self) -> bool:
        """Whether a window's span, with its gaps, is short enough to be unrolled."""
        return max(self.rows.span, self.columns.span) <= _LONGEST_UNROLLED_SPAN

    @property
    def is_global(self) -> bool:
        covers = all(axis.kernel == axis.size and not (axis.pad or axis.pad_end) for axis in self.axes)
        return covers and self.has_solid_windows and self.target.shape[2:] == (1, 1)

    @property
    def crosses_border(self) -> bool:
        pairs = zip(self.axes, self.counts, strict=True)
        return any(axis.pad or (count - 1) * axis.stride + axis.span > axis.size for axis, count in pairs)

    @property
    def mask_view(self) -> Tensor | None:
        """The mask as N x C x H x W."""
        return self.mask.transpose(0, 3, 1, 2) if self.mask and self.mask_last else self.mask

    @property
    def _has_long_axes(self) -> bool:
        return any((axis.size + 1) * (count + 1) >= 2**32 for axis, count in zip(self.axes, self.counts, strict=True))

    def _window(self) -> dict[str, int]:
        pairs = list(zip("DHW", self.axes, strict=True))
        return {f"{name}_{side}": getattr(axis, key) for name, key in _SETTINGS.items() for side, axis in pairs}

    def program(self, file: str, device: Capabilities, *, fixed: bool = True, **constants: bool | int | str) -> Source:
        """The program in `file`, with the constants that pool.h expects. Unless `fixed`, it serves every window."""
        return specialise(
            file,
            generated="",
            options=(),
            TYPE=self.source.ctype,
            BYTES=self.source.dtype in ("uint8", "int8"),
            METHOD=f"POOL_{'AVE' if self.method == 'SUM' else self.method}",
            DIVISOR=f"BY_{self.divisor if self.method in ('AVE', 'L2') else 'ONE'}",
            POWER=self.power if self.method == "LP" else 2.0,
            RECTIFIES=self.rectifies,
            MASK=f"IN_{self.mask_index}" if self.mask else "NONE",
            MASK_TYPE=self.mask.ctype if self.mask else "int",
            ON_GPU=device.is_gpu,
            CACHE_HINTS=device.prefetch,
            CROSSES=self.crosses_border or not fixed,
            DEEP=self.is_deep,
            DILATED=self.is_dilated,
            ADAPTIVE=self.adaptive,
            PRODUCT="ulong" if self.adaptive and self._has_long_axes else "uint",
            **(self._window() if fixed else {}),
            **constants,
        )

    def arguments(self) -> list[Argument]:
        """POOL_ARGUMENTS of pool.h."""
        sizes = (*self.source.shape[:2], *(axis.size for axis in self.axes), *self.counts)
        sizes += (self.source.pitch, self.target.pitch)
        arguments: list[Argument] = [self.source, self.target, sizes + (0,) * 6, (*self._window().values(), 0)]
        if mask := self.mask_view:
            arguments += [mask, mask.strides, self.images_last]
        return arguments

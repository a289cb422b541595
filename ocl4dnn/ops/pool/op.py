"""The pooling op, and what all of its kernels are told."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from ocl4dnn.ops.base import Argument, Candidate, Following, Launch, per_element
from ocl4dnn.ops.pool import cpu, gpu
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import Source, specialise

Pair = tuple[int, int]

_LEAST_SPREAD_CELLS = 2**14


@dataclass(frozen=True)
class Pool(Following):
    """Reduces windows of `source` (N x C x H x W). The shape of `target` says how many there are."""

    method: str
    """MAX, AVE, STOCHASTIC or L2."""
    kernel: Pair
    stride: Pair = (1, 1)
    pad: Pair = (0, 0)
    divisor: str = "PADDED"
    """PADDED, VALID or KERNEL."""
    window_varies: bool = False
    """The window follows the size of the blob, as in global and pyramid pooling, so no program is built for it."""
    mask: Tensor | None = None
    """Where each maximum was found, in the shape of `target`."""
    mask_index: str = "PLANE"
    mask_last: bool = False
    """The axes of `mask` are N x H x W x C."""
    images_last: int = 1
    """How many images are interleaved in the channel axis, as when the batch lies last in memory."""

    writes: ClassVar[tuple[str, ...]] = ("target", "mask")
    positions: ClassVar[tuple[str, ...]] = ("mask",)

    @property
    def flops(self) -> int:
        return self.target.size * self.kernel[0] * self.kernel[1]

    @property
    def is_planar(self) -> bool:
        """Whether all tensors are dense N x C x H x W. Where an axis has one entry they may be channels-last too."""
        return self.source.is_dense and self.target.is_dense and (not self.mask_view or self.mask_view.is_dense)

    @property
    def is_channels_last(self) -> bool:
        return bool(self.source.pitch and self.target.pitch)

    @property
    def is_global(self) -> bool:
        return self.kernel == self.source.shape[2:] and self.target.shape[2:] == (1, 1) and not any(self.pad)

    @property
    def crosses_border(self) -> bool:
        axes = zip(self.source.shape[2:], self.target.shape[2:], self.kernel, self.stride, strict=True)
        return any(self.pad) or any((count - 1) * stride + kernel > size for size, count, kernel, stride in axes)

    @property
    def mask_view(self) -> Tensor | None:
        """The mask as N x C x H x W."""
        return self.mask.transpose(0, 3, 1, 2) if self.mask and self.mask_last else self.mask

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        if self._is_better_by_axes(device):
            yield Candidate("by_axes", partial(self._by_axes, device))
        yield from self._single_kernels(device)

    def _single_kernels(self, device: Capabilities) -> Iterator[Candidate]:
        family = gpu if device.is_gpu else cpu
        if self.is_channels_last and (self.source.shape[1] > 1 or not self.is_planar):
            yield from family.channels_last_candidates(self, device)
        elif self.is_planar and self.images_last == 1:
            yield from family.planar_candidates(self, device)
        yield Candidate("universal", partial(self._universal, device))

    def program(self, file: str, device: Capabilities, *, fixed: bool = True, **constants: bool | int | str) -> Source:
        """The program in `file`, with the constants that pool.h expects. Unless `fixed`, it serves every window."""
        if fixed:
            names = ("KERNEL_H", "KERNEL_W", "STRIDE_H", "STRIDE_W", "PAD_H", "PAD_W")
            constants |= dict(zip(names, (*self.kernel, *self.stride, *self.pad), strict=True))
        return specialise(
            file,
            generated="",
            options=(),
            TYPE=self.source.ctype,
            METHOD=f"POOL_{self.method}",
            DIVISOR=f"BY_{self.divisor if self.method in ('AVE', 'L2') else 'KERNEL'}",
            MASK=f"IN_{self.mask_index}" if self.mask else "NONE",
            MASK_TYPE=self.mask.ctype if self.mask else "int",
            ON_GPU=device.is_gpu,
            CACHE_HINTS=device.prefetch,
            CROSSES=self.crosses_border or not fixed,
            **constants,
        )

    def arguments(self) -> list[Argument]:
        """POOL_ARGUMENTS of pool.h."""
        window = (*self.kernel, *self.stride, *self.pad, 0, 0)
        shapes = (*self.source.shape, *self.target.shape[2:], self.source.pitch, self.target.pitch)
        arguments: list[Argument] = [self.source, self.target, shapes, window]
        if mask := self.mask_view:
            arguments += [mask, mask.strides, self.images_last]
        return arguments

    def _is_better_by_axes(self, device: Capabilities) -> bool:
        """Pooling rows and then columns saves work where large windows overlap, and spreads a few huge ones out."""
        exact = self.method == "MAX" or (self.method != "STOCHASTIC" and self.source.dtype == "float32")
        if self.mask or not exact or min(self.kernel) == 1:
            return False
        cells = self.kernel[0] * self.kernel[1]
        if self.is_global and self.window_varies:
            outputs = self.target.size if self.is_planar else self.target.shape[0]
            return cells >= _LEAST_SPREAD_CELLS and outputs < 4 * device.compute_units and device.is_gpu
        overlaps = all(kernel > 5 * stride for kernel, stride in zip(self.kernel, self.stride, strict=True))
        return overlaps and not self.window_varies and self.target.shape[2:] != (1, 1)

    def _by_axes(self, device: Capabilities) -> list[Launch]:
        images, channels, height, _ = self.source.shape
        shape, dtype = (images, channels, height, self.target.shape[3]), self.source.dtype
        lanes = next((n for n in (16, 8, 4) if self.source.has_vectors_of(n)), 1)
        between = Tensor.new(shape, dtype) if self.is_planar else Tensor.new_channels_last(shape, lanes, dtype)
        (kernel_h, kernel_w), (stride_h, stride_w), (pad_h, pad_w) = self.kernel, self.stride, self.pad
        rows = replace(self, target=between, kernel=(1, kernel_w), stride=(1, stride_w), pad=(0, pad_w))
        columns = replace(self, source=between, kernel=(kernel_h, 1), stride=(stride_h, 1), pad=(pad_h, 0))
        if self.is_global and self.is_planar:  # each row is a whole plane, for which there are faster kernels
            lines = (images, channels * height, 1)
            rows = replace(rows, source=self.source.reshape(*lines, kernel_w), target=between.reshape(*lines, 1))
        return [launch for op in (rows, columns) for launch in next(op._single_kernels(device)).launches()]

    def _universal(self, device: Capabilities) -> list[Launch]:
        source = self.program("pool.cl", device, fixed=False, WIDTH=1, PLANAR=not self.is_channels_last)
        return [per_element(source, "pool", self.arguments(), self.target.size, device)]

"""One launch of a kernel that a plugin wrote."""

from collections.abc import Iterator
from dataclasses import field
from functools import partial
from typing import ClassVar

from ocl4dnn.ops.base import Argument, Candidate, Launch, Op
from ocl4dnn.ops.tensor import Tensor, round_up
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise


class PluginKernel(Op):
    """The kernel takes a pointer for each source, one for each target, the scalars, and any local memory."""

    name: str
    code: str = field(repr=False)
    parameter_types: tuple[str, ...] = field(repr=False)
    sources: tuple[Tensor, ...]
    targets: tuple[Tensor, ...]
    scalars: tuple[int | float, ...]
    constants: tuple[tuple[str, bool | int | float], ...]
    grid: tuple[int, ...]
    group: tuple[int, ...] | None
    local_floats: int

    writes: ClassVar[tuple[str, ...]] = ("targets",)

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        if 4 * self.local_floats <= device.local_memory:
            yield Candidate("universal", partial(self._launches, device))

    def _launches(self, device: Capabilities) -> list[Launch]:
        takes, passes = self._signature()
        source = specialise(
            "plugin.cl",
            generated=self.code,
            options=(),
            OCL4DNN_KERNEL=self.name,
            OCL4DNN_TAKES="".join(f", {parameter}" for parameter in takes),
            OCL4DNN_PASSES=", ".join(passes),
            OCL4DNN_TYPES=", ".join([*self.parameter_types, *["local float *"] * bool(self.local_floats)]),
            OCL4DNN_PADDED=self.group is None,
            OCL4DNN_LOCAL=self.local_floats,
            **dict(self.constants),
        )
        group = self.group or (self._group_width(device), 1, 1)[: len(self.grid)]
        arguments: list[Argument] = [(*self.grid, 1, 1, 1)[:4], *self.sources, *self.targets, *self.scalars]
        return [Launch(source, "ocl4dnn_entry", arguments, tuple(map(round_up, self.grid, group)), group)]

    def _group_width(self, device: Capabilities) -> int:
        """A kernel that asks for the size of its grid must get the true one, so its launch cannot be padded."""
        widest = min(64, device.max_group_size)
        if "get_global_size" in self.code or "get_num_groups" in self.code:
            return next(width for width in range(widest, 0, -1) if self.grid[0] % width == 0)
        return widest

    def _signature(self) -> tuple[list[str], list[str]]:
        """The parameters of the entry, and what it passes on."""
        takes, passes = [], []
        for index, tensor in enumerate((*self.sources, *self.targets)):
            const = "const " if index < len(self.sources) else ""
            takes.append(f"{const}global {tensor.ctype} *ocl4dnn_blob{index}, int ocl4dnn_offset{index}")
            passes.append(f"ocl4dnn_blob{index} + ocl4dnn_offset{index}")
        for index, scalar in enumerate(self.scalars):
            takes.append(f"{type(scalar).__name__} ocl4dnn_scalar{index}")
            passes.append(f"ocl4dnn_scalar{index}")
        return takes, passes

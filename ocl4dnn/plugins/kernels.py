"""What a plugin's `lower` is written with."""

import numbers
import operator
from collections.abc import Mapping, Sequence

from ocl4dnn.errors import Error
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Constant
from ocl4dnn.ops.plugin import PluginKernel
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.plugins.signature import declared_types


def launch(
    source: str,
    name: str,
    *,
    reads: Sequence[Tensor | Constant],
    writes: Sequence[Tensor],
    scalars: Sequence[int | float] = (),
    constants: Mapping[str, bool | int | float] | None = None,
    grid: int | Sequence[int] | None = None,
    group: int | Sequence[int] | None = None,
    local_floats: int = 0,
) -> Op:
    """One run of the kernel `name` in the OpenCL C text `source`.

    The kernel takes a `const global float *` for each of `reads`, a `global float *` for each of `writes`, and then
    the `scalars` as `int` or `float`.
    `constants` become macros. `grid` counts the work-items in up to three dimensions; by default there is one for
    each element of `writes[0]`. Give `group` only if the kernel depends on the size of its work-groups.
    With `local_floats`, its last parameter is a `local float *` to that many values for each group.
    """
    if not (isinstance(name, str) and name.isidentifier()):
        raise Error(f"launch takes the source first and then the kernel's name, not {name!r:.80}")
    if not (isinstance(reads, Sequence) and isinstance(writes, Sequence)):
        raise Error(f"kernel {name}: reads and writes are lists, as in writes=[top[0]]")
    sources = tuple(Tensor.of(item) if isinstance(item, Constant) else item for item in reads)
    if not writes or not all(isinstance(item, Tensor) for item in (*sources, *writes)):
        raise Error(f"kernel {name}: it reads bottoms, weights or scratch, and writes at least one top or scratch")
    if {item.storage for item in sources} & {item.storage for item in writes}:
        raise Error(f"kernel {name}: it cannot write what it reads; write to scratch(shape)")
    sizes = _sizes(writes[0].size if grid is None else grid)
    groups = None if group is None else _sizes(group)
    if groups and (len(groups) != len(sizes) or 0 in groups or any(map(operator.mod, sizes, groups))):
        raise Error(f"kernel {name}: the grid {sizes} is not a whole number of groups of {groups}")
    if local_floats and not groups:
        raise Error(f"kernel {name}: local memory belongs to a work-group, so local_floats needs a group")
    macros = tuple((key, _number(value, name)) for key, value in (constants or {}).items())
    values = tuple(_number(value, name) for value in scalars)
    types = tuple(declared_types(source, name, len(sources), len(writes), values))
    local = int(_number(local_floats, name))
    return PluginKernel(name, source, types, sources, tuple(writes), values, macros, sizes, groups, local)


def scratch(shape: Sequence[int]) -> Tensor:
    """Working memory that one launch of a layer writes and later ones read."""
    return Tensor.new(shape)


def _sizes(sizes: int | Sequence[int]) -> tuple[int, ...]:
    listed = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
    if not 1 <= len(listed) <= 3 or not all(isinstance(size, numbers.Integral) and size >= 0 for size in listed):
        raise Error(f"a grid or group is one to three whole numbers, not {sizes!r:.80}")
    return tuple(map(int, listed))


def _number(value: object, kernel: str) -> int | float:
    """Refuses text, so that nothing from a model can become code."""
    if not isinstance(value, numbers.Real):
        raise Error(f"kernel {kernel}: scalars and constants are numbers, not {value!r:.80}")
    if not isinstance(value, numbers.Integral):
        return float(value)
    if not -(2**31) <= int(value) < 2**31:
        raise Error(f"kernel {kernel}: {value} does not fit an int of 32 bits")
    return int(value)

"""Pure functions from a list of ops to a better one."""

from collections.abc import Sequence, Set

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.tensor import Storage
from ocl4dnn.plan.constants import fold_constant_copies
from ocl4dnn.plan.fusion import fuse
from ocl4dnn.plan.layout import Memory, lay_out
from ocl4dnn.plan.positions import storages_of_positions
from ocl4dnn.plan.views import copies_to_views, without_dead_ops


def plan(ops: Sequence[Op], external: Set[Storage], memory: Memory, *, optimize: bool) -> list[Op]:
    """Ops that kernels can run, with the same effect on the external storages, whose layout is left alone."""
    ops = without_dead_ops(ops, external)
    if optimize:
        ops = fold_constant_copies(copies_to_views(ops, external), external)
    exact = storages_of_positions(ops) if memory.dtype == "float16" else set()
    if optimize:
        ops = fuse(ops, external | exact)  # in a convolution's epilogue they would be rounded
    return lay_out(ops, external, exact, memory, nest_all=optimize)

"""Pure functions from a list of ops to a better one."""

from collections.abc import Sequence, Set

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.tensor import Storage
from ocl4dnn.plan.blocks import join_blocks
from ocl4dnn.plan.constants import fold_constant_copies
from ocl4dnn.plan.fusion import fuse
from ocl4dnn.plan.launches import join_launches
from ocl4dnn.plan.layout import Homes, Memory, lay_out
from ocl4dnn.plan.positions import storages_of_positions
from ocl4dnn.plan.views import copies_to_views, without_dead_ops, without_writes
from ocl4dnn.plan.zeros import mark_rectified
from ocl4dnn.runtime.capabilities import Capabilities


def plan(
    ops: Sequence[Op],
    external: Set[Storage],
    memory: Memory,
    *,
    optimize: bool,
    device: Capabilities | None = None,
    watched: Set[Storage] = frozenset(),
    homes: Homes | None = None,
) -> list[Op]:
    """Ops that kernels can run, with the same effect on the external storages, whose layout is left alone.

    Every decision is made as if nothing were `watched`. What those storages still need follows at the end, unfused,
    so a value has the same bits whichever others are watched.

    The storages in `homes` have their values there already. Those that the ops give a new layout are added to it.
    """
    homes = {} if homes is None else homes
    if homes:
        ops, external = without_writes(ops, homes.keys()), external | homes.keys()
    main = without_dead_ops(ops, external)
    if optimize:
        main = fold_constant_copies(copies_to_views(main, external), external)
    exact = storages_of_positions(main) if memory.dtype == "float16" else set()
    if optimize:
        main = fuse(main, external | exact)  # in a convolution's epilogue they would be rounded
        main = main if device and device.is_gpu else mark_rectified(main)
    extra = _still_needed(ops, main, watched)
    if extra and memory.dtype == "float16":
        exact |= storages_of_positions(ops) & _written(extra)
    main, extra = lay_out(main, extra, external | watched, exact, memory, homes, nest_all=optimize)
    if optimize and device:
        apart, main = main, (join_launches if device.is_gpu else join_blocks)(main, external, device)
        extra = _still_needed([*apart, *extra], main, watched)
    return [*main, *extra]


def _still_needed(ops: Sequence[Op], main: Sequence[Op], watched: Set[Storage]) -> list[Op]:
    """The ops that lead to the watched storages from those that `main`, a better form of `ops`, still writes."""
    if not watched:
        return []
    written = _written(main)
    return without_dead_ops([op for op in ops if written.isdisjoint(_written([op]))], watched)


def _written(ops: Sequence[Op]) -> set[Storage]:
    return {tensor.storage for op in ops for tensor in op.outputs}

"""Lets storages whose lifetimes do not meet share a buffer."""

from collections.abc import Sequence

from ocl4dnn.ops.tensor import Storage


def share_buffers(uses: Sequence[Sequence[Storage]]) -> list[list[Storage]]:
    """Group the storages that each launch uses, in order, into buffers. Each group has its largest first."""
    lifetimes: dict[Storage, int] = {}  # one bit for each launch from the first use to the last
    first_use: dict[Storage, int] = {}
    for time, storages in enumerate(uses):
        for storage in storages:
            lifetimes[storage] = (2 << time) - (1 << first_use.setdefault(storage, time))
    groups: list[list[Storage]] = []
    busy: list[int] = []
    for storage in sorted(lifetimes, key=lambda storage: -storage.nbytes):
        index = next((index for index, times in enumerate(busy) if not times & lifetimes[storage]), len(groups))
        if index == len(groups):
            groups.append([])
            busy.append(0)
        groups[index].append(storage)
        busy[index] |= lifetimes[storage]
    return groups

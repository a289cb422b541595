from itertools import pairwise

import numpy as np

from ocl4dnn.ops.tensor import Storage
from ocl4dnn.plan.buffers import share_buffers


def test_a_chain_needs_two_buffers():
    chain = [Storage((size,), "float32") for size in (5, 9, 3, 7, 2)]
    groups = share_buffers([chain[index : index + 2] for index in range(4)])
    assert [group[0].size for group in groups] == [9, 5]


def test_storages_that_live_together_never_share():
    rng = np.random.default_rng(0)
    storages = [Storage((int(size),), "float32") for size in rng.integers(1, 99, 40)]
    uses = [[storages[(time + step) % 40] for step in rng.integers(0, 5, 3)] for time in range(35)]
    groups = share_buffers(uses)
    assert len(groups) < 10
    for group in groups:
        spans = sorted((min(times), max(times)) for s in group if (times := [t for t in range(35) if s in uses[t]]))
        assert all(before[1] < after[0] for before, after in pairwise(spans))
        assert group[0].size == max(storage.size for storage in group)

import numpy as np
import pytest

from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.tuning.sweep import sweep_ops
from tests.harness import random


@pytest.mark.parametrize(
    ("rows", "ways", "length", "dtype"),
    [(300, 2, 24, np.float32), (1, 2, 16, np.float32), (7, 3, 5, np.float32), (5, 8, 35, np.float16)],
)
def test_runs_are_dealt_out(rows, ways, length, dtype):
    values = random(rows, ways, length + 3, dtype=dtype)
    source, target = (Tensor.new(shape, values.dtype.name) for shape in (values.shape, (rows, length, ways)))
    op = Pointwise(source.narrow(2, 1, length).transpose(0, 2, 1), target)
    results = dict(sweep_ops([op], {source: values}, [target], open_device(), hardware=()))
    assert "native/cpu_interleave" in results or open_device().capabilities.is_gpu
    for (got,) in results.values():
        np.testing.assert_array_equal(got, values[..., 1 : length + 1].transpose(0, 2, 1))

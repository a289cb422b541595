import numpy as np
import pytest

from ocl4dnn.runtime.staging import fill


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (3, 1_100_001)])
def test_every_value_arrives(shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    target = np.full(shape, np.nan, np.float32)
    fill(target, values)
    np.testing.assert_array_equal(target, values)


def test_the_values_may_overlap_the_target():
    memory = np.arange(4_000_000, dtype=np.float32)
    fill(memory[1000:], memory[:-1000])
    np.testing.assert_array_equal(memory[1000:], np.arange(3_999_000))

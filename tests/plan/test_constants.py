import numpy as np

from ocl4dnn.ops.constant import Given
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.plan.constants import fold_constant_copies

LEFT, RIGHT = np.float32([[1, 2], [3, 4]]), np.float32([[5, 6, 7], [8, 9, 10]])


def join(left, right):
    joined, result = Tensor.new((2, 5)), Tensor.new((2, 5))
    ops = [Pointwise(left, joined.narrow(1, 0, 2)), Pointwise(right, joined.narrow(1, 2, 3)), Pointwise(joined, result)]
    return ops, {result.storage}


def test_copies_of_constants_become_one_constant():
    left, right = Tensor.of(Given(LEFT)).transpose(1, 0), Tensor.of(Given(RIGHT)).narrow(1, 2, 3, -1)
    (op,), (again,) = (fold_constant_copies(*join(left, right)) for _ in range(2))
    np.testing.assert_array_equal(op.source.storage.constant.compute(), np.hstack([LEFT.T, RIGHT[:, ::-1]]))
    assert op.source.storage.constant == again.source.storage.constant


def test_a_part_that_varies_or_is_repeated_stays_a_copy():
    for right in (Tensor.new((2, 3)), Tensor.of(Given(RIGHT[:1])).broadcast((2, 3))):
        ops, external = join(Tensor.of(Given(LEFT)), right)
        assert fold_constant_copies(ops, external) == ops

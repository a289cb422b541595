from dataclasses import replace

import numpy as np
import pytest

from ocl4dnn import Error
from ocl4dnn.layers import from_prototxt
from ocl4dnn.layers.activations import PReLU, ReLU
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.testing import check_layer
from tests.harness import random

X = random(1, 2, 2, 4)


def test_a_right_layer_passes_on_every_candidate():
    names = check_layer(ReLU(), lambda x: np.maximum(x, 0), X)
    assert "native/universal" in names and len(names) > 1


def test_a_wrong_value_is_located():
    def reference(x):
        top = np.maximum(x, 0)
        top[0, 1, 0, 3] += 1
        return top

    with pytest.raises(AssertionError, match=r"native/universal: top 0 at \[0, 1, 0, 3\]: expected"):
        check_layer(ReLU(), reference, X)


def test_an_element_that_is_never_written_shows():
    class Lazy(ReLU):
        def lower(self, bottom, top):
            (op,) = super().lower(bottom, top)
            assert isinstance(op, Pointwise)
            return [replace(op, source=op.source.narrow(3, 0, 3), target=op.target.narrow(3, 0, 3))]

    with pytest.raises(AssertionError, match="expected 0, got nan"):
        check_layer(Lazy(), np.zeros_like, -np.abs(X))


def test_the_reference_gets_the_learned_blobs():
    seen = []

    def reference(x, slopes):
        seen.append(slopes)
        return np.where(x > 0, x, x * slopes[:, None, None])

    check_layer(PReLU(), reference, X)
    check_layer(PReLU(), reference, X, params=[[2, 3]])
    assert seen[0][0] != seen[0][1] and seen[1].tolist() == [2, 3]
    with pytest.raises(Error, match=r"shapes \[2\]"):
        check_layer(PReLU(), reference, X, params=[[1, 2, 3]])


def test_integer_tops_must_be_equal_whatever_the_tolerance():
    ramp, split = np.arange(16).reshape(X.shape), from_prototxt('layer { type: "Split" top: "a" top: "b" }')
    check_layer(split, lambda x: (x + 1, ramp), ramp, tolerance=0.5)
    with pytest.raises(AssertionError, match="top 1"):
        check_layer(split, lambda x: (x, ramp + 1), ramp, tolerance=0.5)
    with pytest.raises(Error, match="reference returned 1"):
        check_layer(split, lambda x: x, ramp)

"""Views are checked against NumPy, on arrays that hold their own addresses."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ocl4dnn.ops.tensor import Tensor

shapes = st.lists(st.integers(1, 5), min_size=2, max_size=4).map(tuple)
seeded = settings(derandomize=True, max_examples=300, deadline=None)


def addresses(tensor):
    return tensor.offset + np.tensordot(tensor.strides, np.indices(tensor.shape), 1)


def regrouped(draw, shape):
    factors = [p for size in shape for p in {4: (2, 2)}.get(size, (size,))]
    cuts = sorted(draw(st.lists(st.integers(0, len(factors)), max_size=3)))
    return tuple(math.prod(factors[a:b]) for a, b in zip([0, *cuts], [*cuts, len(factors)], strict=True))


@st.composite
def views(draw):
    base = Tensor.new(draw(shapes))
    view = base.reshape(*regrouped(draw, base.shape)) if draw(st.booleans()) else base
    axis = draw(st.integers(0, len(view.shape) - 1))
    start, step = draw(st.integers(0, view.shape[axis] - 1)), draw(st.sampled_from([1, 1, 2, -1]))
    room = len(range(view.shape[axis])[start::step])
    view = view.narrow(axis, start, draw(st.integers(1, room)), step)
    return base, view.transpose(*draw(st.permutations(range(len(view.shape)))))


@seeded
@given(views(), st.sampled_from([1, 4]))
def test_a_view_follows_its_storage_to_channels_last(pair, lanes):
    base, view = pair
    home = Tensor.new_channels_last(base.shape, lanes)
    moved = view.through(home)
    if moved:
        np.testing.assert_array_equal(addresses(moved), addresses(home).ravel()[addresses(view)])
        last = addresses(moved)[:, -1] if moved.spare else np.zeros(0, int)
        assert not np.isin(last[..., None] + np.arange(1, moved.spare + 1), addresses(home)).any()


@seeded
@given(views(), st.data())
def test_a_reshaped_view_holds_the_same_elements(pair, data):
    view = pair[1]
    shape = regrouped(data.draw, view.shape)
    reshaped = view.try_reshape(shape)
    assert reshaped or not view.is_dense
    if reshaped:
        np.testing.assert_array_equal(addresses(reshaped), addresses(view).reshape(shape))


def test_only_the_last_slice_of_channels_keeps_the_spare_ones():
    base, home = Tensor.new((2, 10, 3, 3)), Tensor.new_channels_last((2, 10, 3, 3), 4)
    first, last = base.narrow(1, 0, 3).through(home), base.narrow(1, 4, 6).through(home)
    assert (first.pitch, first.spare, first.has_vectors_of(4)) == (12, 0, False)
    assert (last.pitch, last.spare, last.has_vectors_of(4)) == (12, 2, True)
    assert base.reshape(2, 90).through(home) is None

import numpy as np
import pytest

import ocl4dnn
from ocl4dnn import io
from tests.harness import assert_close, random

PICTURE = random(4, 5, 3)


@pytest.fixture
def transformer():
    made = io.Transformer({"data": (10, 3, 4, 5)})
    made.set_transpose("data", (2, 0, 1))
    return made


@pytest.mark.parametrize("mean", [np.array([1.0, 2.0, 3.0]), random(3, 4, 5)])
def test_steps_come_in_caffes_order_and_are_undone(transformer, mean):
    transformer.set_input_scale("data", 0.5)
    transformer.set_mean("data", mean)
    transformer.set_raw_scale("data", 255)
    transformer.set_channel_swap("data", (1, 2, 0))
    item = transformer.preprocess("data", PICTURE)
    assert item.dtype == np.float32
    assert_close(
        item, (PICTURE.transpose(2, 0, 1)[[1, 2, 0]] * 255 - mean.reshape(3, *(mean.shape[1:] or (1, 1)))) * 0.5
    )
    assert_close(transformer.deprocess("data", item[None]), PICTURE)


@pytest.mark.parametrize("size", [(1, 1), (16, 16)])
def test_a_mean_picture_of_another_size_is_resized(transformer, size):
    channel_means = np.reshape([104.0, 117.0, 123.0], (3, 1, 1))
    transformer.set_mean("data", channel_means * np.ones(size))
    assert_close(transformer.preprocess("data", PICTURE), PICTURE.transpose(2, 0, 1) - channel_means)


def test_the_callers_picture_is_left_alone_and_resized_if_need_be(transformer):
    transformer.set_raw_scale("data", 2)
    picture, large = PICTURE.copy(), random(9, 11, 3)
    transformer.preprocess("data", picture)
    np.testing.assert_array_equal(picture, PICTURE)
    assert_close(transformer.preprocess("data", large), 2 * io.resize_image(large, (4, 5)).transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda t: t.set_raw_scale("date", 2), 'no input "date"; did you mean "data"'),
        (lambda t: t.set_transpose("data", (0, 1)), "each of 3 axes"),
        (lambda t: t.set_channel_swap("data", (1, 0)), "3 channel"),
        (lambda t: t.set_mean("data", np.zeros((256, 256, 3))), "3x4x5, but is 256x256x3"),
        (lambda t: t.preprocess("data", PICTURE[..., 0]), "4x5 does not fit"),
        (lambda t: t.preprocess("data", None), "not None"),
        (lambda t: t.deprocess("data", random(2, 3, 4, 5)), "one item"),
    ],
)
def test_mistakes(transformer, mistake, cause):
    with pytest.raises(ocl4dnn.Error, match=cause):
        mistake(transformer)

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ocl4dnn
from ocl4dnn.layers import ROIAlign, ROIPool, from_prototxt
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.tuning.sweep import sweep_ops
from tests.harness import assert_close, input_layer, make_net, random, sweep
from tests.layers import roi_reference as reference


def boxes(count, shape, scale=1.0, seed=0):
    """Boxes inside, across and beyond the border, inverted, empty, and on halves."""
    rng = np.random.default_rng(seed)
    extent = np.array([shape[3], shape[2]] * 2) if scale else np.ones(4)
    corners = np.sort(rng.uniform(-0.3, 1.3, (count, 2, 2)), axis=1).reshape(count, 4) * extent
    corners[1::5] = np.round(corners[1::5] * 2) / 2
    corners[2::7] = corners[2::7, [2, 3, 0, 1]]
    corners[3::11, 2:] = corners[3::11, :2]
    return np.column_stack([rng.integers(shape[0], size=count), corners / (scale or 1)]).astype(np.float32)


def pooling(method, pooled, scale, mask=False, sensitive=False):
    layer = ROIPool(
        pool=method,
        pooled_h=pooled[0],
        pooled_w=pooled[1],
        spatial_scale=scale,
        mask=mask,
        position_sensitive=sensitive,
    )
    return layer, lambda x, rois: reference.pool(x, rois, pooled, scale, method, sensitive)[: 1 + mask], scale


def sampling(pooled, parts=None):
    fields = {"position_sensitive": True, "spatial_bins_y": parts[0], "spatial_bins_x": parts[1]} if parts else {}
    layer = ROIPool(pool="BILINEAR", pooled_h=pooled[0], pooled_w=pooled[1], spatial_scale=0.75, **fields)
    return layer, lambda x, rois: [reference.bilinear(x, rois, pooled, *((0.75, parts) if parts else ()))], None


def aligning(pooled, scale, ratio, aligned):
    layer = ROIAlign(pooled_h=pooled[0], pooled_w=pooled[1], spatial_scale=scale, sampling_ratio=ratio, aligned=aligned)
    return layer, lambda x, rois: [reference.align(x, rois, pooled, scale, ratio, aligned)], scale


KINDS = {
    "max": (pooling("MAX", (7, 7), 1 / 16), 64),
    "max_mask": (pooling("MAX", (9, 11), 0.3, mask=True), 19),
    "ave": (pooling("AVE", (2, 3), 0.5), 5),
    "bilinear": (sampling((4, 5)), 33),
    "bilinear_centre": (sampling((1, 2)), 3),
    "sensitive_ave": (pooling("AVE", (3, 2), 0.3, sensitive=True), 6 * 21),
    "sensitive_max": (pooling("MAX", (2, 2), 0.25, mask=True, sensitive=True), 4 * 3),
    "sensitive_bilinear": (sampling((3, 3), (2, 3)), 6 * 5),
    "align": (aligning((7, 7), 1 / 16, 0, False), 64),
    "aligned": (aligning((2, 3), 0.3, 0, True), 6),
    "aligned_grid": (aligning((5, 4), 0.25, 3, True), 18),
}


# Builds are slow, so only some kinds also run as other hardware.
HARDWARE = {"max": ("gpu", "neon"), "max_mask": ("gpu",), "ave": ("gpu", "avx2"), "align": ("gpu",)}


@pytest.mark.parametrize("kind", KINDS)
def test_every_candidate_follows_the_definition(kind):
    (layer, expect, scale), channels = KINDS[kind]
    x = np.round(random(2, channels, 13, 17) * 8)  # with ties
    rois = boxes(24, x.shape, scale)
    labels = sweep(layer, [x, rois], expect(x, rois), hardware=HARDWARE.get(kind, ()))
    only_universal = kind.startswith("sensitive") and open_device().capabilities.is_gpu
    assert len(labels) > 1 or only_universal


@pytest.mark.parametrize("kind", ["max", "max_mask", "ave"])
def test_one_small_image_is_pooled_from_local_memory(kind):
    (layer, expect, scale), _ = KINDS[kind]
    x = np.round(random(1, 19, 13, 17) * 8)
    rois = boxes(150, x.shape, scale)
    assert any(label.endswith("gpu_planes") for label in sweep(layer, [x, rois], expect(x, rois)))


def test_half_features_keep_float_boxes_and_int_masks():
    (layer, expect, scale), channels = KINDS["max_mask"]
    x = random(1, channels, 3, 2500, dtype=np.float16)  # half precision has no odd numbers over 2048
    rois = boxes(8, x.shape, scale)
    sweep(layer, [x, rois], expect(x, rois), tolerance=5e-4)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(list(KINDS)), st.integers(1, 3), st.integers(1, 40), st.integers(1, 40), st.integers(1, 9))
def test_any_sizes(kind, images, height, width, count):
    (layer, expect, scale), channels = KINDS[kind]
    x = random(images, channels, height, width)
    rois = boxes(count, x.shape, scale, seed=height * width)
    sweep(layer, [x, rois], expect(x, rois), hardware=HARDWARE.get(kind, ()))


@settings(max_examples=2, deadline=None, derandomize=True, database=None)
@given(st.tuples(st.integers(1, 15), st.integers(1, 15)), st.integers(1, 150), st.integers(-2, 4), st.booleans())
def test_any_parameters(pooled, channels, ratio, flag):
    is_align = ratio >= 0
    layer, expect, scale = aligning(pooled, 0.7, ratio, flag) if is_align else pooling("MAX", pooled, 0.7, mask=flag)
    x = random(2, channels, 9, 11)
    rois = boxes(6, x.shape, scale)
    sweep(layer, [x, rois], expect(x, rois))


@pytest.mark.parametrize(("kind", "dtype"), [("max", "float32"), ("bilinear", "float16")])
def test_channels_last_features_are_read_where_they_lie(kind, dtype):
    (layer, expect, scale), channels = KINDS[kind]
    x = random(2, channels, 6, 7, dtype=dtype)
    rois = boxes(9, x.shape, scale)
    features, regions = Tensor.new_channels_last(x.shape, 16, dtype), Tensor.new(rois.shape)
    memory = np.full(features.storage.shape, np.nan, dtype)
    memory[..., :channels] = x.transpose(0, 2, 3, 1)
    top = [Tensor.new(shape) for shape in layer.top_shapes([x.shape, rois.shape])]
    results = dict(
        sweep_ops(layer.ops([features, regions], top), {features: memory, regions: rois}, top, open_device())
    )
    assert any(label.endswith(("cpu_direct", "gpu_tiled")) for label in results)
    for label, (got,) in results.items():
        assert_close(got, expect(x, rois)[0], label=label)


@pytest.mark.parametrize("pooled", [(7, 7), (9, 9)])
def test_a_top_too_large_for_the_cache(pooled):
    layer, expect, scale = pooling("MAX", pooled, 0.5, mask=True)
    x = random(1, 61, 8, 8)
    rois = boxes(8, x.shape, scale)
    for got, want in zip(layer(x, np.tile(rois, (100, 1))), expect(x, rois), strict=True):
        np.testing.assert_array_equal(got, np.tile(want, (100, 1, 1, 1)))


def test_bin_edges_come_from_a_correctly_rounded_division():
    (layer, expect, scale), channels = KINDS["max_mask"]
    x = np.broadcast_to(np.arange(400, dtype=np.float32), (1, channels, 1, 400)).copy()
    rois = np.array([[0, 0, 0, width / scale, 0] for width in range(400)], np.float32)
    want = expect(x, rois)
    exact_ends = -(-np.outer(np.arange(1, 401), np.arange(1, 12)) // 11)
    assert (want[1][:, 0, 0] != exact_ends - 1).any()
    sweep(layer, [x, rois], want)


def test_nan_and_minus_infinity_never_win_a_maximum():
    (layer, expect, scale), channels = KINDS["max_mask"]
    x = random(1, channels, 9, 9)
    x[:, 0], x[:, 1, ::2], x[:, 2, 4, 4] = -np.inf, np.nan, np.inf
    rois = boxes(6, x.shape, scale)
    sweep(layer, [x, rois], expect(x, rois), tolerance=0)


def test_align_finds_the_few_samples_of_a_vast_box_that_hit_the_plane():
    (layer, expect, _), channels = KINDS["aligned"]
    x = random(1, channels, 5, 6)
    rois = np.array([[0, -9000, -7000, 8000, 30000]], np.float32)
    sweep(layer, [x, rois], expect(x, rois), hardware=())


@pytest.mark.parametrize("kind", KINDS)
def test_absurd_boxes_end_quickly_with_finite_values(kind):
    (layer, _, _), channels = KINDS[kind]
    corners = np.random.default_rng(0).choice([-3e38, -1e20, -3e9, -1e8, 0, 1e-40, 5, 1e8, 3e9, 3e38], (200, 4))
    tops = layer(random(2, channels, 13, 17), np.column_stack([np.ones(200), corners]))
    assert np.abs(tops[0] if isinstance(tops, tuple) else tops).max() <= 1.001


@pytest.mark.parametrize("kind", ["max", "align"])
@pytest.mark.parametrize(
    ("column", "value", "complaint"),
    [
        *((0, value, "ROI 1 has batch index") for value in (2, -1, 0.5, 1e30)),
        *((column, value, "ROI 1 is not finite") for column, value in [(0, np.nan), (1, -np.inf), (4, np.nan)]),
    ],
)
def test_bad_rois_are_errors(kind, column, value, complaint):
    (layer, _, scale), channels = KINDS[kind]
    x = random(2, channels, 13, 17)
    rois = boxes(24, x.shape, scale)
    rois[1, column] = value
    with pytest.raises(ocl4dnn.Error, match=complaint):
        layer(x, rois)
    with pytest.raises(ocl4dnn.Error, match=complaint):
        sweep(layer, [x, rois], [])


@pytest.mark.parametrize("rois", [np.zeros((0, 5)), []])
def test_no_rois_give_empty_tops(rois):
    values, mask = ROIPool(pooled_h=2, pooled_w=3, mask=True)(random(1, 4, 5, 5), rois)
    assert (values.shape, mask.shape, mask.dtype) == ((0, 4, 2, 3), (0, 4, 2, 3), np.int32)


@pytest.mark.parametrize("shape", [(4, 5, 1, 1), (1, 1, 4, 5), (2, 2, 5)])
def test_rois_may_have_more_axes(shape):
    (layer, expect, scale), channels = KINDS["ave"]
    x = random(2, channels, 13, 17)
    rois = boxes(4, x.shape, scale)
    assert_close(layer(x, rois.reshape(shape)), expect(x, rois)[0])


def test_the_prototxt_type_and_the_keyword_are_one_layer():
    text = 'layer { type: "PSROIPooling" psroi_pooling_param { spatial_scale: 0.5 output_dim: 2 group_size: 3 } }'
    x = random(1, 18, 8, 8)
    rois = boxes(5, x.shape, 0.5)
    for layer in from_prototxt(text), ROIPool(position_sensitive=True, spatial_scale=0.5, group_size=3):
        assert_close(layer(x, rois), reference.pool(x, rois, (3, 3), 0.5, "AVE", sensitive=True)[0])


@pytest.mark.parametrize(
    ("fields", "shapes", "complaint"),
    [
        ({"pooled_w": 0}, [], "pooled_w must be from 1"),
        ({"spatial_scale": -1}, [], "spatial_scale must be positive"),
        ({"pool": "AVE", "mask": True}, [], "a mask top needs pool: MAX, not AVE"),
        ({}, [(4, 5, 5), (1, 5)], "must have 4 axes"),
        ({}, [(1, 4, 5, 5), (5, 4)], "must be R x 5"),
        ({}, [(0, 4, 5, 5), (1, 5)], "are empty"),
        ({"position_sensitive": True, "output_dim": 3}, [(1, 8, 5, 5), (1, 5)], "needs 12 channels"),
    ],
)
def test_refusals(fields, shapes, complaint):
    with pytest.raises(ocl4dnn.Error, match=complaint):
        ROIPool(**{"pooled_h": 2, "pooled_w": 2, **fields}).top_shapes(shapes)


HEAD = """layer { name: "conv" type: "Convolution" bottom: "x" top: "conv"
                  convolution_param { num_output: 24 kernel_size: 1 weight_filler { type: "xavier" } } }
          layer { name: "pool" type: "ROIPooling" bottom: "conv" bottom: "rois" top: "y" top: "mask"
                  roi_pooling_param { pooled_h: 4 pooled_w: 5 } }"""


def test_in_a_net_after_a_convolution():
    net = make_net(input_layer("x", 2, 3, 9, 9) + input_layer("rois", 1, 5) + HEAD)
    x = random(2, 3, 9, 9)
    rois = boxes(7, x.shape)
    tops = net.forward(["conv"], x=x, rois=rois)
    want = reference.pool(tops["conv"], rois, (4, 5), 1, "MAX")
    np.testing.assert_array_equal(tops["mask"], want[1].astype(np.float32), strict=True)
    assert_close(net.forward(x=x, rois=rois)["y"], want[0])
    assert net.forward(x=x, rois=rois[:0])["y"].shape == (0, 24, 4, 5)
    with pytest.raises(ocl4dnn.Error, match=r'layer "pool".*ROI 0 has batch index 2'):
        net.forward(x=x, rois=[[2, 0, 0, 1, 1]])


def test_a_net_refuses_a_mask_that_float32_cannot_hold():
    layer = ROIPool(pooled_h=1, pooled_w=1, mask=True)
    with pytest.raises(ocl4dnn.Error, match="cannot hold the mask"):
        layer.ops([Tensor.new((1, 1, 4097, 4096)), Tensor.new((1, 5))], [Tensor.new((1, 1, 1, 1)) for _ in range(2)])

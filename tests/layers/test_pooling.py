import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ocl4dnn
from ocl4dnn.layers import Pool
from ocl4dnn.runtime.discovery import open_device
from tests.harness import assert_close, input_layer, make_net, random, sweep
from tests.layers import pooling_reference as reference

AXES = {"NCHW": (0, 1, 2, 3), "NHWC": (0, 2, 3, 1), "HWCN": (2, 3, 1, 0)}
TOLERANCES = {"float32": 1e-5, "float16": 1e-3}


def check(x, method, kernel, stride=1, pad=0, *, layout="NCHW", mask=None, hardware=("gpu",), **options):
    """Every candidate against the reference. No kernel means global pooling, and `mask` is its kind of index."""
    window = {"global_pooling": True}
    if kernel:
        pairs = {"kernel": kernel, "stride": stride, "pad": pad}
        window = {f"{name}_{'hw'[axis]}": reference.both(pairs[name])[axis] for name in pairs for axis in (0, 1)}
    rounding = "FLOOR" if options.get("floor") else "CEIL"
    fields = {"pool": method, "divisor": options.get("divisor"), "round_mode": rounding, "mask_index": mask}
    layer = Pool(layout=layout, mask=bool(mask), **fields, **window)
    want = reference.pool(x, method, kernel or x.shape[2:], stride, pad, mask_index=mask, **options)
    with np.errstate(over="ignore"):
        want = [want[0].astype(x.dtype), want[1]][: 1 + bool(mask)]
    x, *want = (np.ascontiguousarray(array.transpose(AXES[layout])) for array in (x, *want))
    return sweep(layer, x, want, 0 if method == "MAX" else TOLERANCES[x.dtype.name], hardware)


def values(shape, method, dtype="float32", seed=0):
    """For MAX they are few, so that windows hold ties."""
    x = random(*shape, seed=seed, low=0 if method == "STOCHASTIC" else -1)
    return (np.round(x * 4 - 2) if method == "MAX" else x).astype(dtype)


KINDS = {
    "max_3_2": {"method": "MAX", "kernel": 3, "stride": 2},
    "max_2_2_mask": {"method": "MAX", "kernel": 2, "stride": 2, "mask": "PLANE"},
    "ave_3_1_1": {"method": "AVE", "kernel": 3, "pad": 1},
    "l2_rectangular_half": {
        "method": "L2",
        "kernel": (2, 5),
        "stride": (1, 3),
        "pad": (0, 2),
        "divisor": "VALID",
        "dtype": "float16",
    },
    "stochastic_gaps": {"method": "STOCHASTIC", "kernel": (3, 2), "stride": (2, 4)},
    "max_large": {
        "method": "MAX",
        "kernel": (6, 19),
        "stride": (2, 5),
        "pad": (4, 3),
        "mask": "BLOB",
        "floor": True,
    },
    "ave_global": {"method": "AVE", "kernel": None},
    "max_global_mask_half": {"method": "MAX", "kernel": None, "mask": "PLANE", "dtype": "float16"},
}


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(images=st.integers(1, 3), height=st.integers(3, 21), width=st.integers(13, 70), data=st.data())
def test_every_candidate_on_any_shape(kind, layout, images, height, width, data):
    options = dict(KINDS[kind])
    channels = data.draw(st.sampled_from([16, 24, 40]) if layout == "NHWC" else st.sampled_from([1, 3, 19]))
    x = values((images, channels, height, width), options["method"], options.pop("dtype", "float32"))
    assert len(check(x, layout=layout, **options)) >= 2


@st.composite
def poolings(draw):
    method = draw(st.sampled_from(["MAX", "AVE", "L2", "STOCHASTIC"]))
    kernel, stride = (draw(st.tuples(st.integers(1, most), st.integers(1, most))) for most in (6, 4))
    pad = tuple(draw(st.integers(0, 0 if method == "STOCHASTIC" else k - 1)) for k in kernel)
    plane = [max(k - 2 * p, 1) + draw(st.integers(0, 24)) for k, p in zip(kernel, pad, strict=True)]
    shape = (draw(st.integers(1, 3)), draw(st.integers(1, 20)), *plane)
    return {
        "x": values(shape, method, draw(st.sampled_from(list(TOLERANCES)))),
        "method": method,
        "kernel": kernel,
        "stride": stride,
        "pad": pad,
        "floor": draw(st.booleans()),
        "divisor": draw(st.sampled_from(["PADDED", "VALID", "KERNEL"])),
        "mask": draw(st.sampled_from([None, "PLANE", "BLOB"])) if method == "MAX" else None,
        "layout": draw(st.sampled_from(list(AXES))),
    }


@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(poolings())
def test_every_candidate_with_any_parameters(case):
    check(**case)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_narrower_vector_units(layout):
    check(values((2, 19, 9, 37), "MAX"), "MAX", 3, 2, layout=layout, hardware=("avx2", "neon"))


@pytest.mark.parametrize("kind", ["max_3_2", "max_2_2_mask", "ave_3_1_1"])
def test_rows_of_whole_vectors(kind):
    check(values((2, 3, 10, 24), KINDS[kind]["method"]), **KINDS[kind])


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("plane", [(1, 1), (7, 7), (150, 131)])
def test_global_pooling_of_tiny_and_large_planes(plane, layout):
    check(random(2, 19, *plane, low=0), "AVE", None, layout=layout)


def test_the_first_maximum_of_a_large_plane():
    check(values((1, 3, 150, 131), "MAX", "float16"), "MAX", None, mask="PLANE")


@pytest.mark.parametrize("kind", ["max_2_2_mask", "ave_3_1_1"])
def test_many_small_planes(kind):
    check(values((3, 29, 7, 9), KINDS[kind]["method"]), **KINDS[kind])


@pytest.mark.parametrize(("layout", "method"), [("NCHW", "MAX"), ("NHWC", "AVE")])
def test_large_overlapping_windows(layout, method):
    labels = check(values((2, 20, 11, 35), method), method, (7, 11), (1, 2), (3, 4), layout=layout)
    assert labels[0] == "native/by_axes"


def test_more_channels_than_one_block():
    check(random(2, 1064, 3, 9), "AVE", None, layout="NHWC")


@pytest.mark.parametrize("layout", AXES)
def test_blob_indices_count_in_nchw_order(layout):
    check(values((4, 6, 5, 8), "MAX"), "MAX", 2, 2, mask="BLOB", layout=layout)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("kind", ["max_3_2", "max_2_2_mask"])
def test_nan_and_minus_infinity_never_win(kind, layout):
    x = np.random.default_rng(0).choice(
        np.float32([np.nan, -np.inf, np.inf, 1]), (1, 16, 9, 35), p=[0.45, 0.45, 0.05, 0.05]
    )
    check(x, layout=layout, **KINDS[kind])


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_nan_spoils_only_its_own_averages(layout):
    x = random(2, 16, 6, 20)
    x[:, ::2, 0, 0], x[:, 1::3, 3, -1] = np.nan, np.inf
    check(x, layout=layout, **KINDS["ave_3_1_1"])


def test_a_window_past_the_plane_is_empty():
    y, mask = Pool(kernel_size=1, stride=3, mask=True)(np.float32([[[[1, 2, 3, 4, 5]]]]))
    assert y.tolist() == [[[[1, 4, -reference.FLT_MAX]]]]
    assert (mask.tolist(), mask.dtype) == ([[[[0, 3, -1]]]], np.int32)


def test_a_result_too_large_for_the_cache():
    x = random(1, 9, 1001, 1002)
    y, mask = Pool(kernel_size=2, stride=2, mask=True, round_mode="FLOOR")(x)
    np.testing.assert_array_equal(y, x[:, :, :1000].reshape(1, 9, 500, 2, 501, 2).max((3, 5)))
    np.testing.assert_array_equal(np.take_along_axis(x.reshape(9, -1), mask.reshape(9, -1), 1), y.reshape(9, -1))


def test_no_images_give_no_results():
    assert Pool(kernel_size=3, stride=2)(np.zeros((0, 2, 9, 9))).shape == (0, 2, 4, 4)


def pooling_after_convolution(channels, window, **options):
    text = input_layer("data", 2, 3, 13, 14) + (
        'layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param '
        f'{{ num_output: {channels} kernel_size: 1 weight_filler {{ type: "gaussian" }} }} }}'
        f'layer {{ name: "pool" type: "Pooling" bottom: "conv" top: "pool" pooling_param {{ {window} }} }}'
        'layer { name: "relu" type: "ReLU" bottom: "pool" top: "out" relu_param { negative_slope: 2 } }'
    )
    net = make_net(text, **options)
    net.blobs["data"].data[...] = random(2, 3, 13, 14)
    return net


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 4e-3)])
@pytest.mark.parametrize(
    ("window", "definition"),
    [("kernel_size: 3 stride: 2", ("MAX", 3, 2)), ("pool: AVE global_pooling: true", ("AVE", (13, 14)))],
)
def test_channels_last_with_spare_channels_in_a_net(window, definition, precision, tolerance):
    net = pooling_after_convolution(21, window, precision=precision)
    got = net.forward()["out"]
    want = reference.pool(net.blobs["conv"].data, *definition)[0]
    assert_close(got, np.where(want < 0, 2 * want, want), tolerance)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_pyramid_adds_at_most_one_program(layout):
    layer, programs = Pool(kernel_size=2, stride=2, layout=layout), open_device().programs
    counts = []
    for size in (144, 103, 73, 52, 37, 26, 19, 13, 10, 7, 5, 2):
        layer(np.zeros((1, 16, size, size + 2), np.float32).transpose(AXES[layout]))
        counts.append(len(programs))
    assert counts[-1] - counts[0] <= 1


@pytest.mark.parametrize("field", [{"round_mode": "FLOOR"}, {"ceil_mode": False}, {"torch_pooling": True}])
def test_three_spellings_of_rounding_down(field):
    assert Pool(kernel_size=3, stride=2, **field).top_shapes([(1, 1, 8, 8)]) == [(1, 1, 3, 3)]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "needs kernel_size"),
        ({"kernel_size": 0}, "kernel_size must be from 1"),
        ({"kernel_size": 2, "stride": 0}, "stride must be from 1"),
        ({"kernel_size": 2, "stride": 2**31}, "stride must be from 1"),
        ({"kernel_h": 2}, "both kernel_h and kernel_w"),
        ({"kernel_size": 2, "pad": 1, "pad_h": 1, "pad_w": 1}, "either pad"),
        ({"kernel_size": 2, "pad": 2}, "must be below the kernel"),
        ({"kernel_size": 2, "pad": 1, "pool": "STOCHASTIC"}, "allows no pad"),
        ({"kernel_size": 2, "pool": "AVE", "mask": True}, "a mask top needs pool: MAX, not AVE"),
        ({"kernel_size": 2, "global_pooling": True}, "global_pooling takes no"),
        ({"kernel_size": 2, "layout": "CHWN"}, "layout must be one of"),
        ({"kernel_size": 2, "round_mode": "CEIL", "ceil_mode": False}, "disagree"),
    ],
)
def test_bad_parameters(fields, cause):
    with pytest.raises(ocl4dnn.Error, match=cause):
        Pool(**fields)


@pytest.mark.parametrize(
    ("shape", "cause"), [((9, 9), "3 to 5 axes"), ((1, 1, 2, 9), "does not fit"), ((1, 1, 0, 9), "no pixels")]
)
def test_bad_bottoms(shape, cause):
    with pytest.raises(ocl4dnn.Error, match=cause):
        Pool(kernel_size=3)(np.zeros(shape))


@pytest.mark.parametrize(("shape", "index"), [((1, 1, 4100, 4100), "PLANE"), ((2, 9, 1000, 1000), "BLOB")])
def test_a_net_refuses_a_mask_that_float32_cannot_hold(shape, index):
    text = input_layer("data", *shape) + (
        'layer { name: "pool" type: "Pooling" bottom: "data" top: "pool" top: "mask" '
        f"pooling_param {{ kernel_size: 2 stride: 2 mask_index: {index} }} }}"
    )
    with pytest.raises(ocl4dnn.Error, match=r'"pool".*exact only up to 16,777,216'):
        make_net(text).forward()

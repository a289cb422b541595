"""Every candidate of each op's gradient against float64 finite differences."""

import math
import re
from types import SimpleNamespace

import numpy as np
import pyopencl.array
import pytest

import ocl4dnn
from ocl4dnn.gradients.alone import LoneGradient
from ocl4dnn.layers import Pool, ROIAlign, ROIPool, Softmax
from ocl4dnn.layers.activations import Elementwise
from ocl4dnn.ops import functions
from ocl4dnn.ops.steps import Step
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.tuning.sweep import sweep_layer
from tests.gradients.support import numeric_gradient, sweep_gradient
from tests.harness import assert_close, random, set_params
from tests.layers import pooling_reference, roi_reference
from tests.layers.helpers import layer_of
from tests.layers.test_roi import boxes

ROIS = np.float32([[0, 1.5, 2, 11, 9], [0, -5, -3, 6, 5], [1, 40, 40, 50, 50], [1, 3, 3, 3, 3], [1, 0, 0, 30, 20]])
C_NAMES = {
    **vars(math),
    **{"rsqrt": lambda x: x**-0.5, "sign": np.sign, "clamp": np.clip, "pown": pow, "fdim": lambda a, b: max(a - b, 0)},
    "M_SQRT1_2_F": 0.5**0.5,
}


def in_python(code):
    """An expression of OpenCL C, whose conditionals are in brackets or outermost."""
    while inner := re.search(r"\(([^()?]*(?:\([^()?]*\)[^()?]*)*\?[^()]*)\)", code):
        code = f"{code[: inner.start()]}({in_python(inner[1])}){code[inner.end() :]}"
    if parts := re.fullmatch(r"([^?]*)\?([^:]*):(.*)", code):
        code = f"{parts[2]} if {parts[1]} else {in_python(parts[3])}"
    return re.sub(r"(?<=\d)f\b", "", code)


DIFFERENTIABLE = [item for item in vars(functions).values() if any(getattr(item, "derivatives", ()))]


@pytest.mark.parametrize("function", DIFFERENTIABLE, ids=lambda item: item.name)
def test_the_table_of_derivatives(function):
    count = len(set(re.findall(r"(?<![\w.])[a-h]\b", function.expression)))
    formula = compile(in_python(function.expression).strip(), function.name, "eval")
    positive = re.search(r"acosh|sqrt|log\(|pow\(|/ x", function.expression)
    x = random(19, low=0.3 if positive else -0.9, high=0.9)
    x += 0.5 * bool(re.search("[<>] a", function.expression)) + (function == functions.ACOSH)
    operands = [random(19, seed=index + 1, low=0.2, high=1.2) for index in range(count)]
    if function == functions.SURPRISE:  # below its floor Caffe's gradient is not the flat one
        operands = [x / 2]
    for index in (index for index, text in enumerate(function.derivatives) if text):
        values = [x, *operands]

        def reference(varied, index=index, values=values):
            rows = zip(*values[:index], varied, *values[index + 1 :], strict=True)
            return np.array(
                [eval(formula, C_NAMES, dict(zip("xabc", map(float, row), strict=False))) for row in rows], float
            )

        class Single(Elementwise):
            bottoms = ocl4dnn.plugins.Count(least=1)

            def lower(self, bottom, top, index=index):
                source, *others = *bottom[1 : index + 1], bottom[0], *bottom[index + 1 :]
                return Elementwise.lower(
                    SimpleNamespace(steps=lambda _: [Step(function, tuple(others))]), [source], top
                )

        others = values[:index] + values[index + 1 :]
        sweep_gradient(
            Single(), reference, values[index], *others, tolerance=3e-4 if "contrast" in function.name else 2e-5
        )


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"kernel_size": 3, "stride": 2}, (2, 2, 7, 6)),
        ({"kernel_size": 3, "pad": 1}, (1, 3, 5, 5)),
        ({"kernel_size": (3, 2), "pad": (0, 1), "pad_end": (2, 0)}, (1, 2, 4, 5)),
        ({"kernel_size": 1, "stride": 2}, (1, 2, 4, 6)),
        ({"kernel_size": 2, "dilation": 2, "stride": (1, 2), "pad": 1}, (1, 4, 5, 6)),
        ({"kernel_size": 3, "dilation": 2, "pad": 2}, (1, 1, 18, 5)),
        ({"output_size": (3, 7)}, (1, 2, 8, 5)),
        ({"global_pooling": True}, (2, 16, 3, 2)),
        ({"kernel_size": 3, "stride": (2, 1), "pad": (1, 2)}, (2, 1, 5, 8)),
        ({"kernel_size": 2, "stride": (1, 2, 2)}, (1, 2, 3, 3, 8)),
        ({"kernel_size": 2, "stride": (1, 2, 1), "pad_end": 1}, (1, 2, 3, 4, 3)),
        ({"kernel_size": 4, "stride": 3, "pad": 2}, (2, 2, 11)),
    ],
)
@pytest.mark.parametrize(
    "method", [{"pool": "MAX"}, {"pool": "AVE"}, {"pool": "AVE", "divisor": "VALID"}, {"pool": "LP", "p": 3}], ids=str
)
def test_pooling(method, options, shape):
    options = options | method
    sweep_gradient(Pool(**options), lambda x: pooling_reference.by_options(x, options)[0], random(*shape))


@pytest.mark.parametrize("method", ["MAX", "AVE", "L2", "SUM", "STOCHASTIC"])
@pytest.mark.parametrize("channels", [16, 5])
def test_pooling_with_channels_last(method, channels):
    options = {"pool": method, "kernel_size": 3, "stride": 2, "pad": int(method != "STOCHASTIC")}

    def reference(x):
        x = x.transpose(0, 3, 1, 2)
        pooled = (
            pooling_reference.by_options(x, options)
            if method == "SUM"
            else pooling_reference.pool(x, method, 3, 2, options["pad"])
        )
        return pooled[0].transpose(0, 2, 3, 1)

    labels = sweep_gradient(Pool(layout="NHWC", **options), reference, random(1, 4, 5, channels, low=0.1))
    assert any("pixels" in label for label in labels) or channels == 5 or method == "STOCHASTIC"


@pytest.mark.parametrize("shape", [(3, 40), (2, 37), (1, 4500), (2, 5, 19), (1, 70, 3)])
@pytest.mark.parametrize("log", [False, True])
def test_softmax(shape, log):
    sweep_gradient(
        Softmax(log_softmax=log, beta=1.5), lambda x: pooling_reference.softmax(1.5 * x, 1, log), random(*shape)
    )


@pytest.mark.parametrize(
    ("cls", "options", "reference"),
    [
        (ROIPool, {}, lambda x: roi_reference.pool(x, ROIS, (2, 3), np.float32(0.5), "MAX")[0]),
        (ROIPool, {"pool": "AVE"}, lambda x: roi_reference.pool(x, ROIS, (2, 3), np.float32(0.5), "AVE")[0]),
        (
            ROIPool,
            {"position_sensitive": True},
            lambda x: roi_reference.pool(x, ROIS, (2, 3), np.float32(0.5), "AVE", True)[0],
        ),
        (ROIAlign, {"sampling_ratio": 2}, lambda x: roi_reference.align(x, ROIS, (2, 3), 0.5, 2)),
        (ROIAlign, {"aligned": True}, lambda x: roi_reference.align(x, ROIS, (2, 3), 0.5, 0, True)),
        (
            ROIAlign,
            {"sampling_ratio": 2, "pool": "MAX"},
            lambda x: roi_reference.align(x, ROIS, (4, 6), 0.5, 1).reshape(5, -1, 2, 2, 3, 2).max(axis=(3, 5)),
        ),
    ],
)
def test_regions(cls, options, reference):
    x = random(2, 6 if "position_sensitive" in options else 2, 5, 6)
    sweep_gradient(cls(pooled_h=2, pooled_w=3, spatial_scale=0.5, **options), reference, x, ROIS)


def spread_by_teams(shape, rois, top_diff):
    """The gradients of a GPU's kernel and of the universal one, for a ROIPool of 7x7 bins."""
    layer = ROIPool(pooled_h=7, pooled_w=7)
    runs = dict(sweep_layer(LoneGradient(layer, 0), [top_diff, random(*shape), rois], open_device()))
    (teams,) = (tops[0] for label, tops in runs.items() if label.endswith("gpu_teams"))
    return teams, runs["native/universal"][0]


@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30])
def test_many_regions_on_a_large_plane(size):
    shape = (2, 2, 70, 90)  # of several bands
    got, want = spread_by_teams(shape, boxes(400, shape), size * random(400, 2, 7, 7))
    assert_close(got, want, 2e-6)


def test_whole_numbers_do_not_overflow_when_all_bins_meet_in_one_cell():
    top_diff = np.full((400, 2, 7, 7), np.nextafter(np.float32(2), 0))
    got, _ = spread_by_teams((2, 2, 4, 4), np.float32([[1, 2, 2, 2, 2]] * 400), top_diff)
    assert_close(got[1, :, 2, 2], top_diff.sum(axis=(0, 2, 3), dtype=float), 1e-6)


@pytest.mark.parametrize("others", [0.0, 1e-12, 1e-3])
def test_one_large_gradient_among_small_ones(others):
    shape, top_diff = (2, 2, 9, 9), others * random(200, 2, 7, 7)
    top_diff[177, :, 3, 4] = 5  # which a sample of them does not meet
    got, want = spread_by_teams(shape, np.float32([[0, 0, 0, 8, 8]] * 200), top_diff)
    assert np.count_nonzero(want > 4) == 2
    assert_close(got, want, 1e-6)


def test_an_infinite_gradient_reaches_its_cell_alone():
    shape, top_diff = (2, 2, 9, 9), random(200, 2, 7, 7)
    rois = np.float32([[0, 0, 0, 8, 8]] * 200)
    top_diff[3, 0, 1, 1], top_diff[190, 1, 5, 5] = -np.inf, np.nan
    got, want = spread_by_teams(shape, rois, top_diff)
    assert np.count_nonzero(~np.isfinite(got)) == 2
    assert_close(got, want)


@pytest.mark.parametrize("method", ["MAX", "AVE"])
def test_planes_that_share_a_work_item(monkeypatch, method):
    monkeypatch.setattr("ocl4dnn.ops.pool.gradient.RESIDENT_ITEMS", 1)
    options = {"pool": method, "kernel_size": 3, "stride": 2, "pad": 1}
    labels = sweep_gradient(Pool(**options), lambda x: pooling_reference.by_options(x, options)[0], random(2, 9, 5, 7))
    assert any(label.endswith("gpu_repeated") for label in labels)


def test_bilinear_regions_in_pieces():
    rois = np.float32([[0, 0.1, 0.2, 0.9, 0.7], [0, 0, 0, 1, 1]])
    layer = ROIPool(position_sensitive=True, pool="BILINEAR", group_size=2, spatial_bins_x=2, spatial_bins_y=1)
    sweep_gradient(layer, lambda x: roi_reference.bilinear(x, rois, (2, 2), 1.0, (1, 2)), random(1, 4, 4, 5), rois)


@pytest.mark.parametrize(
    ("kernel", "stride", "pad", "dilation", "groups", "channels"),
    [
        (3, 1, 1, 1, 1, 5),
        (3, 2, 1, 1, 1, 3),
        (5, 3, 2, 1, 1, 2),
        (2, 3, 0, 1, 1, 2),
        (3, 2, 0, 1, 1, 5),
        (2, 1, 2, 1, 2, 4),
        (2, 2, 1, 2, 4, 4),
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_convolution(kernel, stride, pad, dilation, groups, channels, transposed):
    window = f"kernel_size: {kernel} stride: {stride} pad: {pad} dilation: {dilation} group: {groups}"
    layer = layer_of(
        "Deconvolution" if transposed else "Convolution", f"convolution_param {{ num_output: 4 {window} }}"
    )
    x = random(1, channels, 6, 7)
    weights, _ = set_params(layer, [x])
    (shape,) = layer.top_shapes([x.shape])
    few, many = (x.shape, shape) if transposed else (shape, x.shape)
    matrix = np.zeros((*few[1:], *many[1:]))
    for (own, other, down, across), weight in np.ndenumerate(weights):
        for row, column in np.ndindex(few[2:]):
            y, z = row * stride - pad + down * dilation, column * stride - pad + across * dilation
            if 0 <= y < many[2] and 0 <= z < many[3]:
                matrix[own, row, column, own // (few[1] // groups) * weights.shape[1] + other, y, z] = weight
    sweep_gradient(
        layer, lambda x: (np.tensordot(x[0], matrix, 3) if transposed else np.tensordot(matrix, x[0], 3))[None], x
    )


def window_sums(x, axes):
    for axis in axes:
        x = np.apply_along_axis(np.convolve, axis, x, np.ones(3), "same")
    return x


def resized(x, size):
    return np.apply_along_axis(
        lambda line: np.interp(np.linspace(0, len(line) - 1, size), range(len(line)), line), -1, x
    )


@pytest.mark.parametrize(
    ("kind", "settings", "reference"),
    [
        ("LRN", "lrn_param { local_size: 3 alpha: 3 k: 2 }", lambda x: x * (2 + window_sums(x * x, [1])) ** -0.75),
        (
            "LRN",
            "lrn_param { local_size: 3 alpha: 9 beta: 0.6 norm_region: WITHIN_CHANNEL }",
            lambda x: x * (1 + window_sums(x * x, [2, 3])) ** -0.6,
        ),
        (
            "Normalize",
            "norm_param { across_spatial: false scale_filler { value: 2 } }",
            lambda x: 2 * x / np.linalg.norm(x, axis=1, keepdims=True),
        ),
        ("MVN", "", lambda x: (x - x.mean((2, 3), keepdims=True)) / x.std((2, 3), keepdims=True)),
        ("Reduction", "reduction_param { operation: SUMSQ axis: 2 coeff: 3 }", lambda x: 3 * (x * x).sum((2, 3))),
        (
            "Interp",
            "interp_param { height: 5 width: 3 }",
            lambda x: resized(resized(x, 3).swapaxes(2, 3), 5).swapaxes(2, 3),
        ),
        ("Tile", "tile_param { axis: 2 tiles: 2 }", lambda x: np.tile(x, (1, 1, 2, 1))),
        ("Permute", "permute_param { order: [0, 3, 1, 2] }", lambda x: x.transpose(0, 3, 1, 2)),
        ("Reverse", "reverse_param { axis: 3 }", lambda x: x[..., ::-1]),
    ],
)
def test_other_ops(kind, settings, reference):
    sweep_gradient(layer_of(kind, settings), reference, random(2, 4, 3, 4))


def test_a_lone_backward_takes_known_results_and_device_arrays():
    layer, x = Pool(kernel_size=3, stride=2, mask=True), random(2, 3, 7, 8)
    top = layer(x)
    top_diff = random(*top[0].shape)
    want = numeric_gradient(lambda x: pooling_reference.pool(x, "MAX", 3, 2)[0], x, top_diff)
    assert_close(layer.backward(top_diff, x), want)
    assert_close(layer.backward(top_diff, 0 * x, top=top), want)  # the mask decides
    queue = open_device().new_queue()
    result = layer.backward(*(pyopencl.array.to_device(queue, array) for array in (top_diff, x)))
    np.testing.assert_array_equal(result.get(), layer.backward(top_diff, x))
    with pytest.raises(ocl4dnn.Error, match="top_diff must be 2x3x3x4"):
        layer.backward(x, x)
    with pytest.raises(ocl4dnn.Error, match="batch index 7"):
        ROIPool(pooled_h=1, pooled_w=1).backward(random(1, 3, 1, 1), x, [[7, 0, 0, 1, 1]])

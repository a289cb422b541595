"""Pooling over one to three axes, with every option, on every candidate, against its definition in float64."""

import pydoc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ocl4dnn
from ocl4dnn.layers import Pool, ROIAlign, ROIPool, Softmax, Unpool
from ocl4dnn.proto import caffe_pb2
from tests.harness import assert_close, random, sweep
from tests.layers.helpers import net_of
from tests.layers.pooling_reference import by_options


def check(x, options, layout):
    order = {"NCHW": range(x.ndim), "NHWC": [0, *range(2, x.ndim), 1], "HWCN": [*range(2, x.ndim), 1, 0]}[layout]
    want = [top.transpose(order) for top in by_options(x, options)]
    return sweep(Pool(layout=layout, **options), np.ascontiguousarray(x.transpose(order)), want)


LINE, IMAGE, VOLUME = random(2, 5, 37), random(2, 5, 9, 16), random(2, 5, 5, 6, 8)
BYTES = (128 * random(2, 20, 6, 32)).astype(np.int8)
FORMS = {
    "line": (LINE, {"kernel_size": 3, "stride": 2, "pad": 1, "mask": True}),
    "volume": (VOLUME, {"kernel_size": (3, 2, 2), "stride": 2, "pad": (1, 0, 0), "mask": True, "mask_dtype": "int64"}),
    "mean of a volume": (VOLUME, {"pool": "AVE", "kernel_size": 3, "stride": 2, "pad": 1, "dilation": (2, 1, 1)}),
    "large in a volume": (VOLUME, {"pool": "SUM", "kernel_size": (2, 5, 6)}),
    "whole volume": (VOLUME, {"global_pooling": True, "mask": True}),
    "dilated": (IMAGE, {"kernel_size": 3, "dilation": 2, "pad": 2}),
    "dilated mask": (IMAGE, {"kernel_size": (2, 3), "dilation": (3, 2), "stride": 2, "pad": 1, "mask": True}),
    "dilated mean": (IMAGE, {"pool": "AVE", "divisor": "VALID", "kernel_size": 2, "dilation": 3, "pad": 2}),
    "trailing pad": (IMAGE, {"pool": "AVE", "kernel_size": 3, "stride": 2, "pad": (0, 2), "pad_end": (1, 0)}),
    "same, upper": (IMAGE, {"kernel_size": 2, "pad_mode": "SAME_UPPER"}),
    "same, lower": (IMAGE, {"pool": "AVE", "kernel_size": 4, "stride": 3, "pad_mode": "SAME_LOWER"}),
    "no empty window": (IMAGE, {"kernel_size": 1, "stride": 2, "round_mode": "CEIL_INSIDE"}),
    "adaptive": (IMAGE, {"pool": "AVE", "output_size": (11, 6)}),
    "adaptive mask": (IMAGE, {"output_size": (5, 7), "mask": True}),
    "evenly adaptive": (IMAGE, {"pool": "AVE", "output_size": 4}),
    "adaptive volume": (VOLUME, {"pool": "AVE", "output_size": (3, 4, 3)}),
    "norm": (IMAGE, {"pool": "LP", "p": 3, "kernel_size": 2, "stride": 2, "pad": 1}),
    "whole sum": (IMAGE, {"pool": "SUM", "global_pooling": True}),
    "bytes": (BYTES.view(np.uint8), {"dtype": "uint8", "kernel_size": 3, "stride": 2, "mask": True}),
    "mean of bytes": (BYTES, {"dtype": "int8", "pool": "AVE", "kernel_size": (2, 3), "stride": 2, "pad": (0, 1)}),
    "whole mean of bytes": (BYTES.view(np.uint8), {"dtype": "uint8", "pool": "AVE", "global_pooling": True}),
    "saturated": (BYTES.astype(np.float32), {"dtype": "uint8", "pool": "SUM", "kernel_size": 2}),
}


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("name", FORMS)
def test_every_candidate(name, layout):
    check(*FORMS[name], layout)


@st.composite
def forms(draw):
    rank = draw(st.integers(1, 3))

    def sizes(least, most):
        return tuple(draw(st.integers(least, most)) for _ in range(rank))

    options = {"pool": draw(st.sampled_from(["MAX", "AVE", "SUM", "LP"]))}
    kernel, gaps = sizes(1, 3), sizes(1, 2)
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, gaps, strict=True)]
    if draw(st.integers(0, 4)):
        options |= {"kernel_size": kernel, "dilation": gaps, "stride": sizes(1, 3)}
        options |= {name: tuple(draw(st.integers(0, span - 1)) for span in spans) for name in ("pad", "pad_end")}
        options |= {"round_mode": draw(st.sampled_from(["CEIL", "FLOOR", "CEIL_INSIDE"]))}
        options |= {"divisor": draw(st.sampled_from(["PADDED", "VALID", "KERNEL"]))}
    else:
        options["output_size"] = sizes(1, 7)
    x = random(draw(st.integers(1, 2)), draw(st.sampled_from([1, 3, 16])), *np.add(spans, sizes(0, 6)).tolist())
    if options["pool"] in ("MAX", "AVE") and draw(st.booleans()):
        x, options["dtype"] = (128 * x).astype(np.int8), "int8"
    options["mask"] = options["pool"] == "MAX" and draw(st.booleans())
    return x, options, draw(st.sampled_from(["NCHW", "NHWC", "HWCN"]))


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(forms())
def test_every_candidate_with_any_options(form):
    check(*form)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("volume", "kernel_shape { dim: [3, 2, 2] } stride: 2 pad_shape { dim: [1, 0, 0] }"),
        ("dilated", "kernel_size: 3 dilation: 2 pad: 2"),
        ("trailing pad", "pool: AVE kernel_size: 3 stride: 2 pad_h: 0 pad_w: 2 pad_end: [1, 0]"),
        ("same, upper", "kernel_size: 2 pad_mode: SAME_UPPER"),
        ("adaptive", "pool: AVE output_size: [11, 6]"),
        ("norm", "pool: LP p: 3 kernel_size: 2 stride: 2 pad: 1"),
        ("saturated", "dtype: UINT8 pool: SUM kernel_size: 2"),
    ],
)
def test_in_a_net(name, text):
    x, options = FORMS[name]
    want = by_options(x, options)
    got = net_of("Pooling", f"pooling_param {{ {text} }}", [x.shape], len(want)).forward(in0=x)
    for top, expected in zip(got.values(), want, strict=True):
        assert_close(top, expected.astype(float))


def test_bytes_come_back_only_when_asked_for():
    x, pool = BYTES.view(np.uint8), Pool(pool="AVE", kernel_size=2, stride=2)
    assert pool(x).dtype == np.float32
    out = np.empty((2, 20, 3, 16), np.uint8)
    np.testing.assert_array_equal(pool(x, out=out), np.floor(pool(x) + 0.5))
    np.testing.assert_array_equal(Pool(pool="AVE", kernel_size=2, stride=2, dtype=np.uint8)(x), out, strict=True)


@pytest.mark.parametrize("options", [{}, {"mask_index": "BLOB"}, {"layout": "NHWC"}])
@pytest.mark.parametrize("mask_dtype", ["int32", "int64"])
def test_unpool_returns_each_maximum_to_its_place(options, mask_dtype):
    x, window = random(2, 4, 6, 4, 2), {"kernel_size": 2, "stride": 2, **options}
    y, mask = Pool(mask=True, mask_dtype=mask_dtype, **window)(x)
    want = np.where(np.isin(x, y), x, 0)
    sweep(Unpool(**window), [y, mask], want)
    sizes = x.shape[1:-1] if "layout" in options else x.shape[2:]
    np.testing.assert_array_equal(Unpool(output_size=sizes, **options)(y, mask), want)
    with pytest.raises(ocl4dnn.Error, match="mask points outside"):
        Unpool(output_size=1, **options)(y, mask)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kernel_size": (2, 2, 2)}, "3 values, but a bottom of 2x5x9x16 has 2 spatial axes"),
        ({"kernel_size": 2, "output_size": 2}, "output_size takes no kernel"),
        ({"kernel_size": 2, "pad_end": 2}, "must be below the kernel"),
        ({"kernel_size": 2, "pad": 1, "pad_mode": "SAME_UPPER"}, "takes no pad"),
        ({"kernel_size": 2, "p": 3}, "needs pool: LP"),
        ({"kernel_size": 2, "dtype": "float64"}, "dtype must be one of"),
        ({"kernel_size": 2, "padding": 1}, "the keywords are pool, kernel_size, stride, pad,"),
    ],
)
def test_refused(options, words):
    with pytest.raises(ocl4dnn.Error, match=words):
        Pool(**options)(IMAGE)


@pytest.mark.parametrize("cls", [Pool, Softmax, ROIPool, ROIAlign])
def test_help_shows_every_field(cls):
    fields = getattr(caffe_pb2.LayerParameter(), cls.param_field).DESCRIPTOR.fields_by_name
    assert [name for name in fields if name not in pydoc.render_doc(cls) and not name.endswith("_shape")] == []


def test_a_layer_says_what_it_is_and_warns_of_an_unknown_candidate():
    pool = Pool(kernel_size=2, pool="AVE", candidate="fastest")
    assert repr(pool) == "<Pooling pool: AVE kernel_size: 2>"
    with pytest.warns(UserWarning, match="no kernel 'fastest' fits.*universal"):
        pool(IMAGE)


@pytest.mark.parametrize(
    "options",
    [
        {"pool": "AVE", "output_size": (3, 4)},
        {"pool": "MAX", "kernel_size": (14, 6), "stride": (5, 3), "pad": (4, 2)},
        {"pool": "LP", "p": 3, "kernel_size": 7, "stride": 6},
    ],
    ids=str,
)
def test_a_gpu_pools_large_windows_by_columns(monkeypatch, options):
    monkeypatch.setattr("ocl4dnn.ops.pool.gpu._BUSY_COLUMNS", 0)
    x = random(3, 7, 29, 31)
    labels = sweep(Pool(**options), x, by_options(x, options))
    assert any(label.endswith("gpu_columns") for label in labels)

import math
from dataclasses import replace

import pytest

from ocl4dnn.ops.constant import filled
from ocl4dnn.ops.convolution import Convolution, cpu_sparse
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.discovery import open_device
from tests.ops.convolutions import sweep_convolution

KINDS = {
    "pointwise": ((2, 19, 5, 7), 70, {}),
    "pointwise_strided_padded": ((1, 9, 6, 7), 20, {"stride": 2, "pad": 1}),
    "inner_product": ((1, 700, 1, 1), 130, {}),
    "window": ((2, 21, 9, 11), 40, {"window": 3, "pad": 1}),
    "window_unpadded_dilated": ((1, 8, 13, 16), 16, {"window": 3, "dilation": (2, 3)}),
    "rectangular": ((1, 6, 9, 14), 7, {"window": (2, 5), "stride": (1, 2), "pad": (0, 3)}),
    "picture": ((2, 3, 17, 31), 33, {"window": 5, "stride": 2, "pad": 2}),
    "groups_across_blocks": ((1, 35, 5, 6), 45, {"window": 3, "pad": 1, "groups": 5}),
    "depthwise": ((2, 21, 8, 23), 21, {"window": 3, "pad": 1, "groups": 21}),
    "depthwise_strided": (
        (1, 8, 11, 33),
        8,
        {"window": (3, 5), "stride": 2, "pad": 2, "dilation": (2, 1), "groups": 8},
    ),
    "transposed": ((2, 6, 5, 4), 18, {"window": (4, 3), "stride": (2, 3), "pad": 1, "transposed": True}),
    "transposed_groups": ((1, 6, 4, 5), 6, {"window": 3, "stride": 2, "dilation": 2, "groups": 6, "transposed": True}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_with_an_epilogue(kind):
    shape, outputs, geometry = KINDS[kind]
    labels = sweep_convolution(shape, outputs, **geometry, fused=True, hardware=())
    assert len(labels) > 1


@pytest.mark.parametrize("kind", ["window", "picture", "depthwise", "groups_across_blocks"])
def test_other_vector_units(kind):
    shape, outputs, geometry = KINDS[kind]
    sweep_convolution(shape, outputs, **geometry, hardware=("avx512", "avx2", "neon"))


@pytest.mark.parametrize(
    ("shape", "outputs"), [((1, 21, 1, 1), 40), ((3, 21, 37, 41), 40), ((1, 300, 7, 7), 40), ((1, 21, 4, 4), 424)]
)
def test_work_is_split_without_gaps(shape, outputs):
    sweep_convolution(shape, outputs, 3, pad=1, fused=True, hardware=())


@pytest.mark.parametrize("kind", ["window", "depthwise"])
def test_half_storage(kind):
    shape, outputs, geometry = KINDS[kind]
    sweep_convolution(shape, outputs, **geometry, fused=True, hardware=(), precision="fp16", tolerance=2e-3)


WITH_ZEROS = {
    "pointwise": ((1, 150, 15, 16), 130, {}),
    "window": ((2, 35, 6, 7), 70, {"window": (3, 2), "stride": (1, 2), "pad": (2, 1), "dilation": (2, 1)}),
    "more_masks_than_fit": ((1, 900, 11, 11), 72, {"window": 5, "pad": 2}),
    "inner_product": ((3, 1000, 1, 1), 300, {}),
    "odd_planes_narrow_blocks": ((3, 270, 5, 7), 150, {}),
}


@pytest.mark.parametrize("zeros", [0.5, 1.0])
@pytest.mark.parametrize("kind", WITH_ZEROS)
def test_zeros_are_skipped_without_loss(kind, zeros):
    shape, outputs, geometry = WITH_ZEROS[kind]
    hardware = ("avx512", "avx2", "neon") if kind in ("pointwise", "odd_planes_narrow_blocks") else ()
    labels = sweep_convolution(shape, outputs, **geometry, fused=True, hardware=hardware, zeros=zeros)
    assert any("cpu_sparse" in label for label in labels) or open_device().capabilities.is_gpu


@pytest.mark.parametrize("cores", [2, 6, 16])
@pytest.mark.parametrize("outputs", [128, 384, 512])
def test_heavy_sparse_weights_of_few_blocks_keep_the_cores_equally_busy(cores, outputs):
    device = replace(
        open_device().capabilities, is_gpu=False, vector_width=16, vector_registers=32, compute_units=cores
    )
    source, target = (Tensor.new_channels_last((1, channels, 14, 14), 16) for channels in (64, outputs))
    op = Convolution(source, target, filled((outputs, 64, 5, 5), 1.0), filled((outputs,), 0.0), pad=(2, 2))
    launch = cpu_sparse.launch(op, device)
    slots, blocks = launch.arguments[-2]
    assert math.prod(launch.grid) <= cores
    assert slots * blocks <= 1.25 * 14 * 14 * (outputs // 128) / cores

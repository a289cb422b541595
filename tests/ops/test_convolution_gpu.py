"""The GPU's convolution kernels. A CPU runtime poses as a GPU for the portable ones, and emulates the matrix units."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest

from ocl4dnn.ops.base import Candidate
from ocl4dnn.ops.constant import filled
from ocl4dnn.ops.convolution import Convolution, cpu, gpu, gpu_winograd
from ocl4dnn.ops.convolution.gpu_program import divisor, has_ptx
from ocl4dnn.ops.convolution.gpu_tiles import PORTABLE, tiles
from ocl4dnn.plan.layout import Memory
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.runtime.gpu_families import gpu_traits, ptx_level
from ocl4dnn.tuning import sweep
from tests.ops.convolutions import emulate_ptx, sweep_convolution

TOLERANCES = {"fp32": 1e-5, "tf32": 1e-3, "fp16": 2e-3}
FAMILIES = (PORTABLE, "fp32", "tf32", "fp16")


def layer(shape, outputs, **options):
    return {"shape": shape, "outputs": outputs, **options}


# By the candidates that must be offered. Sizes are odd, so that every tile and vector has a ragged end.
KINDS = {
    "points": ("gemm|mma", layer((2, 22, 7, 9), 37, stride=2, fused=True)),
    "padded points": ("gemm|mma", layer((2, 16, 3, 4), 8, pad=1)),
    "oblong window": ("gemm|mma", layer((1, 8, 9, 12), 9, window=(2, 5), stride=(1, 2), pad=(0, 3), dilation=(3, 1))),
    "picture": ("gemm|mma direct", layer((2, 3, 15, 13), 20, window=5, stride=2, pad=2)),
    "inner product": (".*_cuts", layer((3, 1030, 1, 1), 10, fused=True)),
    "one inner product": (".*_cuts", layer((1, 1030, 1, 1), 10, fused=True)),
    "groups": ("gemm|mma direct_4", layer((2, 24, 5, 6), 48, window=3, pad=1, groups=3)),
    "groups of odd inputs": ("gemm|mma", layer((2, 10, 5, 6), 8, window=3, groups=2)),
    "groups of odd outputs": ("direct_4", layer((2, 6, 5, 6), 9, window=3, pad=1, groups=3, fused=True)),
    "depthwise": ("depthwise direct", layer((2, 138, 5, 7), 138, window=3, pad=1, groups=138, fused=True)),
    "spread depthwise": (
        "depthwise",
        layer((1, 8, 14, 17), 8, window=(3, 2), stride=(2, 1), pad=2, dilation=(2, 3), groups=8),
    ),
    "transposed": (
        "gemm|mma",
        layer((2, 10, 5, 6), 6, window=(4, 2), stride=(2, 3), pad=(3, 1), transposed=True, fused=True),
    ),
    "spread transposed groups": (
        "gemm|mma direct",
        layer((1, 16, 4, 5), 16, window=3, stride=(1, 2), pad=1, dilation=(2, 3), groups=2, transposed=True),
    ),
    "upsampling": ("direct", layer((1, 6, 5, 6), 6, window=4, stride=2, pad=1, groups=6, transposed=True)),
}
WINOGRAD = {
    "3x3": ("winograd4 winograd2", layer((2, 18, 9, 6), 21, window=3, pad=1, fused=True)),
    "spread 3x3": ("winograd4", layer((1, 16, 11, 13), 16, window=3, pad=(0, 2), dilation=(2, 3))),
    "5x5": ("winograd2", layer((1, 16, 7, 8), 16, window=5, pad=2)),
}
READINGS = (
    layer((2, 141, 11, 13), 133, fused=True),
    layer((2, 22, 11, 13), 133, window=3, pad=1, fused=True),
    layer((2, 3, 23, 25), 133, window=5, stride=2, pad=2),
)


@pytest.fixture
def check(monkeypatch):
    """Sweeps the cheapest offer that matches each of some patterns, and fails if one has no match."""
    monkeypatch.setattr(cpu, "candidates", lambda op, device: ())

    def run(patterns, convolution, precision="fp32"):
        def chosen(op, device):
            offers = sorted(gpu.all_offers(op, device), key=lambda offer: offer.cost)
            found = ([offer for offer in offers if re.match(pattern, offer.name)] for pattern in patterns.split())
            return [Candidate(matches[0].name, matches[0].launches) for matches in found if matches]

        monkeypatch.setattr(gpu, "candidates", chosen)
        labels = sweep_convolution(**convolution, precision=precision, tolerance=TOLERANCES[precision])
        for pattern in patterns.split():
            assert any(re.match(pattern, label.split("/")[1]) for label in labels), f"nothing offered as {pattern}"

    return run


def need_matrix_units():
    if not has_ptx(open_device().capabilities):
        pytest.skip("needs an NVIDIA GPU of compute capability 8.0 or later")


def pose_without_ptx(monkeypatch):
    plain = open_device().posing_as(ptx_level=0)
    monkeypatch.setattr("tests.ops.convolutions.open_device", lambda: plain)


@pytest.mark.parametrize("kind", [*KINDS, *WINOGRAD])
def test_each_kind_in_fp32(check, kind):
    check(*{**KINDS, **WINOGRAD}[kind])


@pytest.mark.parametrize("kind", ["inner product", "depthwise", "3x3"])
def test_portable_kernels_on_halves(check, monkeypatch, kind):
    pose_without_ptx(monkeypatch)
    check(*{**KINDS, **WINOGRAD}[kind], "fp16")


@pytest.mark.parametrize("tile", tiles(PORTABLE), ids=lambda tile: tile.name)
def test_each_portable_tile(check, monkeypatch, tile):
    pose_without_ptx(monkeypatch)
    check(f"{tile.name}$", layer((1, 22, 11, 13), tile.columns + 5, window=3, pad=1))


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_on_matrix_units(check, kind, precision):
    need_matrix_units()
    check(*KINDS[kind], precision)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_large_depthwise_blocks(check, precision):
    check("depthwise_7x2x4", layer((1, 12, 9, 7), 12, window=3, pad=1, groups=12), precision)


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("reading", range(len(READINGS)))
def test_each_tile_in_ptx(check, reading, precision):
    need_matrix_units()
    fitting = [tile for tile in tiles(precision) if tile.fits(open_device().capabilities)]
    fitting = [tile for tile in fitting if (tile.taps == 1 or reading == 1) and not (tile.warp_groups and reading == 2)]
    check(" ".join(f"{tile.name}$" for tile in fitting), READINGS[reading], precision)


@pytest.mark.parametrize(
    ("level", "precision", "pattern"),
    [
        (80, "tf32", "mma_16x32x64$"),
        (80, "fp16", "mma_16x32x128$"),
        (75, "fp16", "mma_16x32x128$"),
        (80, "fp16", "mma_128x32x32x3$"),
        (90, "tf32", "wgmma_64x64x32$"),
        (90, "fp16", "wgmma_64x64x64$"),
        (90, "tf32", "wgmma_128x64x32x3$"),
        (90, "fp16", "wgmma_128x64x64x3$"),
    ],
)
def test_ptx_kernels_by_emulation(check, monkeypatch, level, precision, pattern):
    emulate_ptx(monkeypatch, level)
    shares_taps = pattern.endswith("x3$")
    check(pattern, layer((1 + shares_taps, 45, 5, 7), 37, window=3, pad=1, dilation=(1, 2 - shares_taps)), precision)


@pytest.mark.parametrize(
    ("lanes", "precision", "halves"),
    [(16, "fp32", False), (32, "fp16", False), (16, "fp16", True), (64, "fp32", False)],
)
def test_shuffles(check, monkeypatch, lanes, precision, halves):
    own = open_device().capabilities
    if own.is_gpu or not own.sub_group_size or (halves and not own.half_arithmetic):
        pytest.skip("needs Intel's CPU runtime, for sub-groups of any size")
    changes = {"shuffle_rate": 1, "sub_group_size": lanes, "half_arithmetic": halves}
    monkeypatch.setitem(sweep.HARDWARE, "gpu", sweep.HARDWARE["gpu"] | changes)
    geometry = {"window": (2, 3), "stride": (1, 2), "pad": (2, 1), "dilation": (2, 1), "fused": True}
    patterns = "shuffles_6x2" if halves else "shuffles_8x2 shuffles_4x4"
    check(patterns, layer((2, 37, 5, 7), 4 * lanes + 5, **geometry), precision)


@pytest.mark.parametrize("family", FAMILIES)
def test_shipped_tiles_are_well_formed(family):
    assert len({tile.name for tile in tiles(family)}) == len(tiles(family))
    for tile in tiles(family):
        most_items = 512 if tile.name == "wgmma_256x64x32x3" else 384 if tile.warp_groups else 256
        assert tile.items <= most_items and tile.items % tile.chunks == 0
        assert not tile.warp_groups or (tile.items % 128, tile.chunks, tile.own_columns) == (0, 8, tile.columns)
        assert tile.rows % tile.own_rows == tile.columns % tile.own_columns == 0
        assert tile.chunks % (tile.slices * (2 if tile.matrix_units else 1)) == 0


H100 = Capabilities(True, 132, 4, 16, max_group_size=1024, local_memory=49152, ptx_level=90)
OLDER = replace(H100, ptx_level=86)
ARC = replace(H100, ptx_level=0, sub_group_size=16, **gpu_traits("Intel", 512))
MODEST = Capabilities(True, 4, 4, 16, max_group_size=64, local_memory=16384)


def names(device, batch, inputs, size, outputs, window=1, groups=1, precision="fp32"):
    memory = Memory(8, precision)
    source, target = (memory.new((batch, channels, size, size)) for channels in (inputs, outputs))
    weights, bias = filled((outputs, inputs // groups, window, window), 1.0), filled((outputs,), 0.0)
    op = Convolution(source, target, weights, bias, pad=(window // 2,) * 2, groups=groups, precision=precision)
    return {candidate.name: candidate for candidate in op.candidates(device)}


@pytest.mark.parametrize(
    ("pattern", "arguments"),
    [
        ("winograd4_gemm", (H100, 64, 256, 14, 256, 3)),
        ("gemm_(8|16|24|32)x", (H100, 1, 128, 28, 128, 3)),
        ("gemm_[28]x", (H100, 1, 25088, 1, 4096)),
        ("depthwise", (H100, 64, 128, 56, 128, 3, 128)),
        ("direct", (H100, 32, 128, 56, 128, 3, 32)),
        ("wgmma", (H100, 64, 512, 28, 512, 3, 1, "fp16")),
        ("mma", (OLDER, 64, 256, 14, 256, 3, 1, "fp16")),
        ("gemm", (replace(H100, ptx_level=75), 64, 256, 14, 256, 1, 1, "tf32")),
        ("mma", (replace(H100, ptx_level=ptx_level("Tesla T4", 7, 5)), 64, 256, 14, 256, 3, 1, "fp16")),
        ("gemm", (replace(H100, ptx_level=ptx_level("NVIDIA GeForce GTX 1650", 7, 5)), 64, 256, 14, 256, 1, 1, "fp16")),
        ("shuffles", (ARC, 16, 256, 28, 256)),
        ("gemm_[28]x", (ARC, 1, 25088, 1, 4096)),
    ],
)
def test_the_first_candidate_suits_the_shape_and_the_device(pattern, arguments):
    assert re.match(pattern, next(iter(names(*arguments))))


@pytest.mark.parametrize("device", [OLDER, MODEST])
@pytest.mark.parametrize("precision", TOLERANCES)
def test_candidates_keep_to_the_limits_of_the_device(device, precision):
    candidates = names(device, 64, 512, 14, 512, precision=precision)
    assert len(candidates) > 1
    for name, candidate in candidates.items():
        assert all(math.prod(launch.group) <= device.max_group_size for launch in candidate.launches())
        family = precision if has_ptx(device) else PORTABLE
        assert all(tile.local_bytes < device.local_memory for tile in tiles(family) if tile.name == name)


@pytest.mark.parametrize("tile", [tile for tile in tiles("fp16") if tile.warp_groups], ids=lambda tile: tile.name)
def test_further_stages_take_only_spare_local_memory(tile):
    assert tile.stages_for(100 * H100.compute_units, H100) == tile.stages
    for neighbours in (1, 2, 3):
        deeper = replace(tile, stages=tile.stages_for(neighbours * H100.compute_units, H100))
        assert deeper == tile or tile.local_bytes < deeper.local_bytes <= H100.granted_local_memory / neighbours


@pytest.mark.parametrize("value", [1, 2, 3, 7, 56, 641, 65536, 65537, 2**31 - 1])
def test_divisor_is_exact_for_every_index(value):
    _, multiplier, shift, _ = divisor(value)
    near = [multiple * value + step for multiple in (0, 1, 2, (2**31 - 1) // value) for step in (-1, 0, 1)]
    for number in (n for n in [*near, 2**31 - 1] if 0 <= n < 2**31):
        assert ((number * (multiplier % 2**32) >> 32) + number) % 2**32 >> shift == number // value


@pytest.mark.parametrize(("block", "window"), [(2, 3), (4, 3), (2, 5)])
def test_winograd_matrices_correlate(block, window):
    to_points, weights_to_points, from_points = gpu_winograd.matrices(block, window)
    x, w = np.random.default_rng(0).random(block + window - 1), np.arange(1.0, window + 1)
    np.testing.assert_allclose(from_points @ ((to_points @ x) * (weights_to_points @ w)), np.correlate(x, w))

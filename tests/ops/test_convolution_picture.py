"""A picture's convolution and its MAX pooling in one kernel. A CPU emulates the matrix units that it needs."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from ocl4dnn.engine import proofs
from ocl4dnn.ops.convolution import gpu, gpu_picture
from ocl4dnn.ops.convolution.gpu_program import has_ptx
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.tuning import tuner
from ocl4dnn.tuning.sweep import poses
from tests.harness import assert_close, random
from tests.ops.convolutions import emulate_ptx
from tests.ops.pooled_pictures import FORMS, OVERLAPPING, Pair, check_backward_loop, joined_op

TOLERANCES = {"tf32": 1e-3, "fp16": 2e-3}
EMULATED = {("odd values", "tf32"), ("odd values", "fp16"), ("spare values", "fp16"), ("grey", "tf32")}


@pytest.fixture
def device(monkeypatch):
    if not has_ptx(open_device().capabilities):
        emulate_ptx(monkeypatch, 80)
        monkeypatch.setattr(gpu, "candidates", lambda op, device: ())  # emulated tiles are slow to build
    return list(poses(open_device(), ["gpu"]).values())[-1].posing_as(chain_groups=0)


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("form", FORMS)
def test_each_form_at_two_sizes(device, form, precision):
    if not (has_ptx(open_device().capabilities) or (form, precision) in EMULATED):
        pytest.skip("needs an NVIDIA GPU of compute capability 8.0 or later")
    pair = Pair(device, precision, *FORMS[form])
    for x in random(*pair.shape), random(*pair.shape[:2], pair.shape[2] + 11, 61):
        assert_close(pair.net.forward(data=x)["p"], pair.pooled(x), TOLERANCES[precision])
        assert pair.is_joined


def test_nan_reaches_only_its_own_windows_and_the_blob_between_can_be_read(device):
    """In tf32, since the emulation of halves does not keep NaN."""
    pair = Pair(device, "tf32", *FORMS["odd values"])
    x = random(*pair.shape)
    x[0, 0, 10, 12] = np.nan
    assert_close(pair.net.forward(data=x)["p"], pair.pooled(x), 1e-3)
    assert pair.is_joined
    assert_close(pair.net.blobs["c"].data, pair.convolved(x), 1e-3)


def test_a_loop_of_backward_passes_finds_the_values_between(device):
    check_backward_loop(device, "tf32", 1e-3)


def test_only_the_order_of_the_candidates_follows_the_size(device):
    """Otherwise a size would get the kernels, and so the bits, of whichever came first."""
    pair = Pair(device, "tf32", *FORMS["odd values"])
    for height, is_joined in [(5, False), (35, True), (5, False)]:
        x = random(2, 3, height, 53)
        assert_close(pair.net.forward(data=x)["p"], pair.pooled(x), 1e-3)
        assert pair.is_joined == is_joined
    chaining = replace(device.capabilities, chain_groups=32)
    names = [candidate.name for candidate in joined_op(Pair(device, "tf32", *FORMS["odd values"])).candidates(chaining)]
    assert names == ["separately", "mma_picture", "universal"]


def test_a_proof_finds_a_fault_in_a_net_without_weights(device, monkeypatch):
    pair = Pair(device, "tf32", *FORMS["odd values"])
    pair.net.params["c"][0].data[...] = 0
    op, packed = joined_op(pair), gpu_picture._as_in_patch
    monkeypatch.setattr(proofs, "_MOST_REFERENCE_FLOPS", 1000)
    assert proofs.agrees(op, "mma_picture", device)
    monkeypatch.setattr(gpu_picture, "_as_in_patch", lambda *given: 2 * packed(*given))
    assert not proofs.agrees(op, "mma_picture", device)


def test_tuning_checks_a_long_pair_on_one_image(device, monkeypatch):
    monkeypatch.setattr(tuner, "_MOST_REFERENCE_FLOPS", 1000)
    op = joined_op(Pair(device, "tf32", *FORMS["odd values"]))
    monkeypatch.setattr(device, "tuning", mock.Mock())  # so that nothing is stored
    verdict = tuner.tune(op, device, {}, seconds=0)
    assert not verdict.rejected and {"mma_picture", "separately"} <= verdict.seconds.keys()


@pytest.mark.parametrize(
    ("precision", "pool"),
    [("tf32", OVERLAPPING | {"pool": "AVE"}), ("tf32", {"kernel_size": 4}), ("fp32", OVERLAPPING)],
)
def test_other_pairs_stay_apart(device, precision, pool):
    pair = Pair(device, precision, *FORMS["odd values"][:-2], pool, "")
    x = random(*pair.shape)
    assert_close(pair.net.forward(data=x)["p"], pair.pooled(x), 1e-3)
    assert not pair.is_joined

"""A CPU runs a plan that keeps coming back as one launch, with the same bits. No pass waits for its compiler."""

import os
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from ocl4dnn.engine import compiled
from ocl4dnn.net import executor_of
from ocl4dnn.ops import chain
from ocl4dnn.runtime import builder_script, builders, cache
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.discovery import open_device
from tests.executor.test_quicker_forms import BRANCHES, SHORT, launched, layer, seeded_net
from tests.harness import random
from tests.plan.test_launches import convolution
from tests.servers.support import output, start

SHAPE = (2, 3, 19, 23)
GRADIENT_FILES = {"pool_gradient.cl", "softmax_gradient.cl"}
FEATURES = (
    convolution("a", "data", 16, 3)
    + convolution("wide", "a", 64, slope=0)
    + convolution("filtered", "wide", 64, 3, group=64, slope=0)
    + convolution("square", "filtered", 64, 3, slope=0)
    + convolution("rectified", "square", 128, slope=0)
    + convolution("spread", "rectified", 128, 5, group=128)
    + convolution("strided", "spread", 32, 3, stride=2)
    + layer("unit", "Normalize", "strided", "norm_param { across_spatial: false }")
    + layer("larger", "Interp", "unit", "interp_param { height: 15 width: 19 }")
)
RESHUFFLED = (
    layer("dealt", "Permute", "data", "permute_param { order: 0 order: 2 order: 3 order: 1 }")
    + layer("turned", "Permute", "data", "permute_param { order: 0 order: 1 order: 3 order: 2 }")
    + layer("prob", "Softmax", "turned", "softmax_param { axis: 3 }")
    + layer("sums", "Reduction", "prob", "reduction_param { operation: SUMSQ axis: 2 }")
)
DETECTOR = (
    convolution("boxes", "data", 4, 3)
    + convolution("scores", "data", 2, 3)
    + layer("flat_boxes", "Flatten", "boxes")
    + layer("flat_scores", "Flatten", "scores")
    + layer("priors", "PriorBox", "boxes", 'bottom: "data" prior_box_param { min_size: 4 }')
    + layer(
        "found",
        "DetectionOutput",
        "flat_boxes",
        'bottom: "flat_scores" bottom: "priors" detection_output_param { num_classes: 2 keep_top_k: 9 '
        "nms_param { nms_threshold: 0.3 top_k: 20 } }",
    )
)


@pytest.fixture(autouse=True)
def device():
    if open_device().capabilities.is_gpu or not open_device().capabilities.chain_groups:
        pytest.skip("needs a CPU with chains")
    return open_device()


@pytest.fixture
def fresh_device(device, monkeypatch, tmp_path):
    """It has built nothing yet, and a plan of a few kernels is due in its third pass."""
    monkeypatch.setenv("OCL4DNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(compiled, "PLAIN_CPU_LAUNCHES", 10)
    monkeypatch.setattr(builders, "usable_cores", lambda: 2)
    return Device(device.handle)


def is_chained(net):
    return "chain" in [launch.kernel for launch in launched(net)]


def check_chain(net, inputs):
    """The inputs take turns, so that a stale value cannot pass. Gives the files of the kernels that were chained."""
    wanted = [{name: array.tobytes() for name, array in net.forward(data=x).items()} for x in inputs]
    assert wanted[0] != wanted[1]
    plain = {launch.source.file for launch in launched(net)}
    executor_of(net).stream.is_eager = True
    for x, want in zip(inputs * 3, wanted * 3, strict=True):
        assert {name: array.tobytes() for name, array in net.forward(data=x).items()} == want
    assert [launch.kernel for launch in launched(net)] == ["chain"]
    return plain


def two_inputs(shape=SHAPE):
    return [random(*shape, seed=seed) for seed in range(2)]


def test_every_kernel_that_a_chain_can_call_keeps_its_bits(device):
    # The choice of kernels depends on these.
    device = device.posing_as(vector_width=16, vector_registers=32, first_cache=49152, compute_units=2)
    nets = [seeded_net(SHAPE, text, device) for text in (BRANCHES, FEATURES, RESHUFFLED, DETECTOR)]
    files = set().union(*(check_chain(net, two_inputs()) for net in nets))
    assert files == chain.CPU_FILES - GRADIENT_FILES


def test_gradients_keep_their_bits(device, monkeypatch):
    pooled = layer("pooled", "Pooling", "c", "pooling_param { kernel_size: 2 stride: 2 }")
    net = seeded_net(SHAPE, SHORT + pooled + convolution("d", "pooled", 8) + layer("prob", "Softmax", "d"), device)
    slope = random(*net.forward(data=random(*SHAPE))["prob"].shape)
    want = net.backward(prob=slope)["data"].copy()
    executor_of(net).stream.is_eager = True
    monkeypatch.setattr(chain, "program", program := mock.Mock(wraps=chain.program))
    for _ in range(2):
        net.forward()
        np.testing.assert_array_equal(net.backward(prob=slope)["data"], want)
    files = {callee.source.file for call in program.call_args_list for callee in call.args[1]}
    assert want.any() and files > GRADIENT_FILES


@pytest.mark.parametrize("workers", [1, 3, 200])
def test_a_chain_needs_no_particular_number_of_workers(device, workers):
    shape = (1, 3, 160, 200)
    net = seeded_net(shape, SHORT, device.posing_as(chain_groups=workers, compute_units=50))
    check_chain(net, two_inputs(shape))
    assert min(workers, 20) <= launched(net)[0].grid[0] <= workers


def test_only_convolutions_flush_denormals_and_the_callers_thread_does_not(device):
    halved = layer("halved", "Power", "data", "power_param { scale: 0.5 }")
    net = seeded_net(SHAPE, SHORT + halved, device)
    for _, bias in net.params.values():
        bias.data[...] = 0
    check_chain(net, inputs := [x * np.float32(1e-39) for x in two_inputs()])
    assert net.blobs["halved"].data.any() and not net.blobs["c"].data.any()
    assert (inputs[0] / 2).any()


def test_a_chain_has_no_copy_of_the_weights_and_follows_an_edit(device):
    net = seeded_net(SHAPE, SHORT, device)
    net.forward()
    plain = set(executor_of(net).last_pass[0].compiled.constants)
    check_chain(net, two_inputs())
    assert len(set(executor_of(net).last_pass[0].compiled.constants) - plain) == 1  # its table
    before = net.forward()["c"].copy()
    net.params["c"][1].data[...] += 1
    np.testing.assert_allclose(net.forward()["c"], before + 1, atol=1e-5)
    assert is_chained(net)


def test_chains_of_more_threads_than_cores_all_end_right(device):
    nets, wrong = [seeded_net(SHAPE, BRANCHES, device) for _ in range(6)], []
    for net in nets:
        check_chain(net, two_inputs())

    def work(net, x):
        want = net.forward(data=x)["prob"].copy()
        wrong.append(sum(not np.array_equal(net.forward()["prob"], want) for _ in range(300)))

    threads = [threading.Thread(target=work, args=(net, random(*SHAPE, seed=n))) for n, net in enumerate(nets)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [0] * len(nets)


def test_long_layers_get_no_chain(device):
    net = seeded_net((1, 3, 700, 700), SHORT, device.posing_as(compute_units=1))
    executor_of(net).stream.is_eager = True
    net.forward()
    assert not is_chained(net)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def passes_until_built(net, inputs):
    """Gives whether each of the last passes was chained."""
    wanted, programs = [net.forward(data=x)["c"].copy() for x in inputs], executor_of(net).stream.device.programs
    built, chained = programs.built, []
    for _ in range(2 * len(inputs) + 1):
        for x, want in list(zip(inputs, wanted, strict=True)) * 3:
            np.testing.assert_array_equal(net.forward(data=x)["c"], want)
            chained.append(is_chained(net))
        wait_until(lambda: not programs.is_building())
    assert programs.built == built and not chained[0]
    return chained[-len(inputs) :]


def test_another_process_builds_the_chains_of_sizes_that_take_turns_once(fresh_device, monkeypatch):
    inputs = [random(1, 3, 40, 50), random(1, 3, 20, 30)]
    assert passes_until_built(seeded_net(SHAPE, SHORT, fresh_device), inputs) == [True, True]
    monkeypatch.setattr(builders, "Background", None)
    assert passes_until_built(seeded_net(SHAPE, SHORT, Device(fresh_device.handle)), inputs) == [True, True]


def use_builder(monkeypatch, tmp_path, code):
    """A builder that runs this code in place of the compiler. Gives a file that has a letter for each of its runs."""
    script, runs = tmp_path / "builder.py", tmp_path / "runs"
    stand_in = f"def _build(*_):\n    open({str(runs)!r}, 'a').write('x')\n    {code}\n\ndef _unused("
    script.write_text(Path(builder_script.__file__).read_text().replace("def _build(", stand_in))
    monkeypatch.setattr(builder_script, "__file__", str(script))
    return runs


@pytest.mark.parametrize("fate", ["os._exit(1)", "print('Iteration 1', flush=True)", "return b'no binary'"])
def test_a_builder_that_fails_is_tried_once_and_leaves_the_launches(fresh_device, monkeypatch, tmp_path, fate):
    net = seeded_net(SHAPE, SHORT, fresh_device)
    net.forward()
    runs = use_builder(monkeypatch, tmp_path, fate)
    assert passes_until_built(net, [random(*SHAPE)]) == [False]
    assert runs.read_text() == "x"


@pytest.mark.parametrize(
    "change",
    [(sys, "frozen", True), (builders, "usable_cores", lambda: 1), (cache, "cache_folder", lambda: Path(os.devnull))],
    ids=["frozen", "one core", "no cache"],
)
def test_some_programs_start_no_builder(fresh_device, monkeypatch, change):
    net = seeded_net(SHAPE, SHORT, fresh_device)
    net.forward()
    monkeypatch.setattr(*change, raising=False)
    monkeypatch.setattr(builders, "_start", None)
    assert passes_until_built(net, [random(*SHAPE)]) == [False]


def test_a_builder_is_no_child_and_leaves_the_chain_to_the_next_run_of_a_program_that_is_killed(tmp_path):
    script = """
import contextlib
from ocl4dnn.net import executor_of
from tests.executor.test_cpu_chains import SHAPE, SHORT, builders, cache, is_chained, seeded_net
builders.usable_cores = lambda: 2
net = seeded_net(SHAPE, SHORT, None)
programs = executor_of(net).stream.device.programs
while net.forward() and not (is_chained(net) or programs._handed_over):
    pass
with contextlib.suppress(ChildProcessError):
    print("it has a child", os.wait())
print(*(cache.path_of(programs.key(source)) for source in programs._handed_over), flush=True)
os._exit(0)
"""
    entry = Path(output(start(script, {"OCL4DNN_CACHE": str(tmp_path)})).strip())
    assert tmp_path in entry.parents
    wait_until(entry.exists)
    assert output(start(script, {"OCL4DNN_CACHE": str(tmp_path)})) == "\n"

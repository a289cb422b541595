"""From its third pass a GPU runs a plan in chains, and a large batch in pieces. No bit of a result may change."""

import threading
import time
import warnings

import numpy as np
import pytest

from benchmarks.cases import SHARED_CASES, load_case
from ocl4dnn.executor.segment import PLAIN_PASSES
from ocl4dnn.net import executor_of
from ocl4dnn.ops import chain
from ocl4dnn.runtime import source, staging
from ocl4dnn.runtime.device import DriverWarning
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.runtime.other_caches import POCL
from ocl4dnn.tuning.sweep import poses
from tests.harness import input_layer, make_net, random
from tests.plan.test_launches import convolution, joining


def layer(name, kind, bottom, settings=""):
    return f'layer {{ name: "{name}" type: "{kind}" bottom: "{bottom}" top: "{name}" {settings} }}\n'


BRANCHES = (
    convolution("a", "data", 16, 3, slope=0.5)
    + convolution("left", "a", 8, 3, group=8)
    + layer("norm", "LRN", "a")
    + layer("right", "Pooling", "norm", "pooling_param { kernel_size: 3 pad: 1 }")
    + joining("Concat", "left", "right")
    + layer("mean", "Pooling", "joined", "pooling_param { pool: AVE global_pooling: true }")
    + layer("prob", "Softmax", "mean")
)
REAL_NETS = [*sorted(SHARED_CASES.glob("classics/*/")), *sorted(SHARED_CASES.glob("trained/*/"))]
SHORT = convolution("a", "data", 8, 3, slope=0.5) + convolution("b", "a", 8, 3) + convolution("c", "b", 8, 3)


def device_with_chains(groups=40):
    """A CPU runs far fewer groups at a time."""
    device = list(poses(open_device(), ["gpu"]).values())[-1]
    if open_device().capabilities.is_gpu and not device.capabilities.chain_groups:
        pytest.skip("this GPU has no chains")
    if open_device().handle.platform.name == POCL:
        pytest.skip("PoCL's build of a chain corrupts the heap, where Intel's and the simulator's are clean")
    if device.capabilities.max_group_size < chain.GROUP:
        pytest.skip("needs work-groups of 256")
    return device.posing_as(chain_groups=groups)


def seeded_net(shape, text, device, **options):
    net = make_net(input_layer("data", *shape) + text, device=device, strict=False, **options)
    for seed, blobs in enumerate(net.params.values()):
        for blob in blobs:
            blob.data[...] = random(*blob.shape, seed=seed) / 2
    return net


def launched(net):
    return [kernel.launch for segment in executor_of(net).last_pass for kernel in segment.compiled.kernels]


def check_later_passes(net, shape, passes=4):
    """Each pass gets the other input than the one before, so that a stale value cannot pass."""
    inputs = [random(*shape, seed=seed) for seed in range(PLAIN_PASSES)]
    wanted = [net.forward(data=x)[net.outputs[0]].copy() for x in inputs]
    assert not np.array_equal(*wanted)
    plain = launched(net)
    for turn in range(passes):
        np.testing.assert_array_equal(net.forward(data=inputs[turn % 2])[net.outputs[0]], wanted[turn % 2])
    return plain


def test_branches_run_in_one_launch_and_can_still_be_read_and_timed():
    shape = (2, 3, 19, 23)
    net = seeded_net(shape, BRANCHES, device_with_chains())
    plain = check_later_passes(net, shape)
    (launch,) = launched(net)
    launches, _, phases = launch.arguments[3:6]
    assert launch.kernel == "chain" and phases < launches == len(plain)
    other = seeded_net(shape, BRANCHES, device_with_chains())
    other.forward(data=net.blobs["data"].data)
    np.testing.assert_array_equal(net.blobs["left"].data, other.blobs["left"].data)
    assert sum(len(timing.bound.kernels) for timing in executor_of(net).profile()) == len(plain)


@pytest.mark.parametrize("groups", [5, 5000])
def test_a_chain_needs_no_particular_number_of_groups(monkeypatch, groups):
    monkeypatch.setattr("ocl4dnn.ops.convolution.gpu_gemm.BROKEN_CHAIN_TIME", 1e6)
    shape = (1, 3, 40, 50)
    net = seeded_net(shape, SHORT, device_with_chains(groups))
    check_later_passes(net, shape)
    assert "chain" in [launch.kernel for launch in launched(net)]


def test_an_edited_weight_reaches_a_chained_net():
    shape = (1, 3, 40, 50)
    net = seeded_net(shape, SHORT, device_with_chains())
    check_later_passes(net, shape)
    before = net.forward()["c"].copy()
    net.params["c"][1].data[...] += 1
    for _ in range(PLAIN_PASSES + 2):
        np.testing.assert_allclose(net.forward()["c"], before + 1, atol=1e-5)
    assert "chain" in [launch.kernel for launch in launched(net)]


def test_sizes_that_take_turns_build_no_chain():
    net = seeded_net((1, 3, 40, 50), SHORT, device_with_chains())
    for turn in range(8):
        net.forward(data=random(1, 3, 40, 50 + turn % 2))
        assert "chain" not in [launch.kernel for launch in launched(net)]


def test_after_many_sizes_only_one_that_stays_gets_a_chain():
    net = seeded_net((1, 3, 40, 50), SHORT, device_with_chains())
    for width in (46, 47, 48, 49, 50, 50, 50, 50):
        net.forward(data=random(1, 3, 40, width))
    assert "chain" not in [launch.kernel for launch in launched(net)]
    for _ in range(20):
        net.forward()
    assert "chain" in [launch.kernel for launch in launched(net)]


def test_nets_that_share_weights_share_their_chains_copy():
    nets = [seeded_net((1, 3, 40, 50), SHORT, device_with_chains()) for _ in range(2)]
    nets[1].share_with(nets[0])
    for net in nets:
        check_later_passes(net, (1, 3, 40, 50))
    first, second = (executor_of(net).last_pass[0].compiled.constants for net in nets)
    assert first == second != []


def test_a_chain_that_does_not_build_leaves_the_launches(monkeypatch):
    original = chain.program
    monkeypatch.setattr(chain, "program", lambda *arguments: original(*arguments)._replace(generated="#error no"))
    shape, device = (1, 3, 40, 50), device_with_chains()
    device._warned_of = set()
    net = seeded_net(shape, SHORT, device)
    with pytest.warns(DriverWarning, match="one by one"):
        assert check_later_passes(net, shape) == launched(net)


@pytest.mark.parametrize("file", sorted(chain.GPU_FILES | chain.CPU_FILES))
def test_a_callable_file_asks_for_its_group_only_in_kernels(file):
    functions = source.Source(file).text().replace("\nNOINLINE ", "\nINLINE ").split("\nINLINE ")[1:]
    bodies = (text.split("\n}\n")[0] if text.partition("\n")[0][-1] != "}" else "" for text in functions)
    assert not [body for body in bodies if "get_global_id" in body or "get_group_id" in body or "TURNED" in body]


@pytest.mark.parametrize("folder", REAL_NETS, ids=lambda folder: folder.name)
def test_real_nets_keep_their_bits(folder):
    if not open_device().capabilities.chain_groups:
        pytest.skip("needs a device with chains")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Crop")
        case = load_case(folder, precision=("fp32", "fp16", "tf32")[REAL_NETS.index(folder) % 3])
    name = max(case.inputs, key=lambda name: case.inputs[name].size)
    feeds = [case.inputs, case.inputs | {name: np.flip(case.inputs[name], -1) / 2}]
    wanted = [{name: array.copy() for name, array in case.net.forward(**feed).items()} for feed in feeds]
    executor_of(case.net).stream.is_eager = True
    for turn in range(20 if open_device().capabilities.is_gpu else 3):
        np.testing.assert_equal(case.net.forward(**feeds[turn % 2]), wanted[turn % 2])


@pytest.fixture
def discrete(monkeypatch):
    """A device with memory of its own, to which even a small batch is copied slowly, by other threads."""
    device = device_with_chains()
    device.shares_memory = False
    monkeypatch.setattr(staging, "_LEAST_SHARED_BYTES", 1000)
    monkeypatch.setattr(staging, "_PIECE_BYTES", 10_000)
    monkeypatch.setattr(staging, "usable_cores", lambda: 2)
    monkeypatch.setattr("ocl4dnn.engine.chains._LEAST_KERNELS", 100)
    copy, copiers = np.copyto, set()

    def late(target, values):
        time.sleep(0.01)
        copiers.add(threading.current_thread())
        copy(target, values)

    monkeypatch.setattr(staging.np, "copyto", late)
    yield device
    assert copiers - {threading.current_thread()}


@pytest.mark.parametrize("sent_bytes", [1e-3, 1e9], ids=["all that can be", "the first op"])
def test_a_batch_starts_in_pieces(discrete, monkeypatch, sent_bytes):
    monkeypatch.setattr("ocl4dnn.plan.pieces._SENT_BYTES", sent_bytes)
    shape = (7, 3, 19, 23)
    net = seeded_net(shape, BRANCHES, discrete)
    plain = check_later_passes(net, shape)
    assert len(launched(net)) - len(plain) >= (3 if sent_bytes > 1 else 9)
    np.testing.assert_array_equal(net.blobs["data"].data, random(*shape, seed=1))


def test_an_arriving_input_may_be_overwritten_in_place_or_held(discrete):
    shape = (7, 3, 19, 23)
    text = 'layer { name: "double" type: "Power" bottom: "data" top: "data" power_param { scale: 2 } }' + SHORT
    net = seeded_net(shape, text, discrete)
    check_later_passes(net, shape)
    want, held = net.forward(data=(x := random(*shape, seed=5)))["c"].copy(), net.blobs["data"].data
    np.testing.assert_array_equal(held, 2 * x)
    held[...] = x
    np.testing.assert_array_equal(net.forward()["c"], want)

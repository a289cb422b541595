import ctypes
import gc
import sys
import weakref

import numpy as np
import pyopencl as cl
import pytest

from ocl4dnn import Error
from ocl4dnn.net import executor_of
from ocl4dnn.runtime import memory
from ocl4dnn.runtime.discovery import open_device
from tests.harness import input_layer, make_net, random
from tests.servers.support import SMALL, output, small_net, start

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
X = random(1, 3, 16, 16)
LARGE = random(64, 3, 16, 16)


class Ledger:
    """Counts the bytes of living buffers, and fails as a driver does once they would pass a limit."""

    def __init__(self, monkeypatch):
        self.used, self.limit, self._new = 0, float("inf"), memory._new_buffer
        monkeypatch.setattr(memory, "_new_buffer", self)

    def __call__(self, device, flags, nbytes, host=None):
        if self.used + nbytes > self.limit:
            raise cl.MemoryError("create_buffer failed: MEM_OBJECT_ALLOCATION_FAILURE")
        buffer = self._new(device, flags, nbytes, host)
        self._count(nbytes)
        weakref.finalize(buffer, self._count, -nbytes)
        return buffer

    def _count(self, nbytes):
        self.used += nbytes


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(params=[True, False], ids=["shared memory", "own memory"])
def device(request):
    device = open_device().posing_as()
    device.shares_memory &= request.param
    return device


@pytest.mark.parametrize("share", [0.1, 0.4, 0.7, 0.95])
def test_after_a_shortage_at_any_point_a_smaller_batch_works(monkeypatch, no_collector, device, share):
    ledger, net = Ledger(monkeypatch), make_net(SMALL, device=device)
    want, little = net.forward(data=X)["out"].copy(), ledger.used
    net.forward(data=LARGE)
    ledger.limit, net = share * ledger.used, None
    net = make_net(SMALL, device=device)
    with pytest.raises(Error, match="out of memory; try a smaller batch") as caught:
        net.forward(data=LARGE)
    np.testing.assert_array_equal(net.forward(data=X)["out"], want)
    assert caught.value.__traceback__ and ledger.used <= little
    assert executor_of(net).store.memories["data"]._mirror.nbytes <= X.nbytes


def test_blobs_of_a_pass_that_found_no_room_have_no_values(monkeypatch):
    ledger, net = Ledger(monkeypatch), small_net()
    net.forward(data=X)
    ledger.limit = ledger.used
    with pytest.raises(Error, match="out of memory"):
        net.forward(data=LARGE)
    with pytest.raises(Error, match="last forward pass failed"):
        _ = net.blobs["conv"].data


def test_a_blob_past_the_limit_is_refused():
    net = small_net()
    net.blobs["data"].reshape(1, 3, 20_000, 20_000)
    with pytest.raises(Error, match="the limit for one blob"):
        net.reshape()
    assert net.forward(data=X)["out"].shape == (1, 16, 8, 8)


def test_more_than_the_device_has_is_refused():
    """Each output is within the limit for one blob, and together they are twice the device's memory."""
    count = open_device().handle.global_mem_size // 2**29 + 1
    tile = 'layer {{ name: "t{0}" type: "Tile" bottom: "x" top: "t{0}" tile_param {{ axis: 1 tiles: 16384 }} }}'
    net = make_net(input_layer("x", 1, 1) + "".join(map(tile.format, range(count))))
    with pytest.raises(Error, match=r'layer "t0" \(Tile\): .* of memory are needed'):
        net.forward(x=np.ones((16384, 1)))
    assert net.forward(x=np.ones((1, 1)))["t0"].sum() == 16384


@on_linux
def test_a_real_shortage():
    if not open_device().shares_memory:
        pytest.skip("a limit on the process does not reach the memory of a discrete GPU")
    script = """
        import resource
        net, x = small_net(), random(1, 3, 16, 16)
        want = net.forward(data=x)["out"].copy()
        net.forward(data=np.zeros((1, 3, 64, 64)))
        with open("/proc/self/statm") as file:
            size = int(file.read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (size + 300_000_000, resource.RLIM_INFINITY))
        for batch in (2000, 3000, 20000):  # the inner blob fails, then the output, then the input
            try:
                net.blobs["data"].reshape(batch, 3, 64, 64)
                net.forward()
            except ocl4dnn.Error as error:
                print("memory" if "memory" in str(error) else error)
                assert (net.forward(data=x)["out"] == want).all()
    """
    assert output(start(script)).split() == ["memory"] * 3


def test_arrays_outlive_their_net_and_its_growth(device):
    net = make_net(SMALL, device=device)
    net.forward(data=X)
    held = [blob.data for blob in (*net.blobs.values(), *net.params["conv"])]
    want = [array.copy() for array in held]
    net.forward(data=LARGE)
    on_device, last = net.forward_on_device(data=LARGE)["out"], net.blobs["out"].data.copy()
    del net
    gc.collect()
    for _ in range(3):
        make_net(SMALL, device=device).forward(data=-LARGE)
    np.testing.assert_equal([*held, on_device.get()], [*want, last])


def test_a_net_may_be_dropped_while_its_kernels_run():
    script = """
        import pyopencl.array
        x = random(1, 64, 64, 64)
        want = chain(20, 64).forward(data=x)["out"].copy()
        for _ in range(2):
            result = chain(20, 64).forward_on_device(data=x)["out"]
            litter = [np.full(1 << size, np.nan, np.float32) for size in range(10, 20) for _ in range(20)]
            assert (result.get() == want).all()
            chain(20, 64).forward_on_device(data=x)
        print("fine")
    """
    assert output(start(script, {"MALLOC_MMAP_THRESHOLD_": "65536"})) == "fine\n"


def test_a_dropped_net_frees_its_memory_without_a_collection(monkeypatch, no_collector):
    ledger, net = Ledger(monkeypatch), small_net()
    net.forward(data=X)
    assert net.blobs["conv"].data.any() and ledger.used
    weights = weakref.ref(net.params["conv"][0].values)
    del net
    assert (ledger.used, weights()) == (0, None)


def test_a_new_net_takes_over_the_kernel_objects_of_a_dropped_one(monkeypatch, no_collector):
    want = small_net().forward(data=X)["out"]
    monkeypatch.setattr(cl, "Kernel", None)
    np.testing.assert_array_equal(small_net().forward(data=X)["out"], want)


@pytest.mark.skipif(sys.platform != "linux" or not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")
def test_nothing_grows_over_10000_passes_of_changing_shapes_and_500_nets():
    script = """
        from ocl4dnn.runtime.memory import Buffer
        inputs = [random(1, 3, 16 + 2 * (step // 6), 16 + 2 * (step % 6)) for step in range(36)]  # more than are kept
        net, dice = small_net(), np.random.default_rng(0)

        def work(passes, nets):
            for index in [*dice.integers(36, size=passes), *range(36)]:
                net.forward(data=inputs[index])
            for _ in range(nets):
                small_net().forward()
            gc.collect()
            buffers = sum(item.size for item in gc.get_objects() if isinstance(item, Buffer))
            return np.array([heap_bytes(), sys.getallocatedblocks(), buffers])

        before, after = work(1000, 50), work(10_000, 500)
        print(*(after - before), before[2])
    """
    heap, objects, device, in_use = map(int, output(start(script)).split())
    assert heap < 200_000 and objects < 2000 and device == 0 < in_use

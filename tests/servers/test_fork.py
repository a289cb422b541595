import os

import pytest

from tests.servers.support import output, start

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

FORK = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads

def in_child(work):
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        signal.alarm(30)  # a hang ends as a failure
        work()
        sys.exit(0)  # with destructors and exit handlers, unlike multiprocessing
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code == 0, code
"""


def test_every_way_in_refuses_a_forked_child_which_can_then_exit():
    script = """
import pyopencl.array
from ocl4dnn.batch import Predictor
from ocl4dnn.layers import Softmax
from ocl4dnn.net import executor_of
from ocl4dnn.runtime import discovery
from tests.servers.support import SMALL

x, net, spare, layer = random(1, 3, 16, 16), small_net(), small_net(), Softmax()
cv, predictor = ocl4dnn.dnn.readNetFromCaffe(SMALL.encode()), Predictor(SMALL.encode(), batch=1)
want, rows, on_device = net.forward(data=x)["out"].copy(), x[0, 0], spare.forward_on_device(data=x)["out"]
device_rows = pyopencl.array.to_device(net.queue, rows)
layer(rows), layer(device_rows), predictor({"path": []}), cv.setInput(x)
ways = [
    small_net, net.forward, net.reshape, net.forward_on_device, lambda: net.forward_all(data=x),
    lambda: net.blobs["data"].data, lambda: net.blobs["conv"].data, lambda: net.blobs["out"].data,
    lambda: layer(rows), lambda: layer(device_rows), lambda: Softmax()(rows), lambda: net.layers[1](x),
    cv.forward, lambda: cv.setInput(x), lambda: predictor({"path": []}), discovery.list_devices,
]
held, done = threading.Event(), threading.Event()

def hold_locks():
    with executor_of(net).stream, cv._executor.stream, layer._caller._lock, discovery._lock, ocl4dnn.blob._editing:
        held.set()
        done.wait()

def try_all():
    global spare, on_device
    for way in ways:
        try:
            way()
        except ocl4dnn.Error as error:
            print('"spawn"' in str(error))
    assert net.params["conv"][0].data.any()
    buffer = on_device.base_data.int_ptr
    holders = lambda: pyopencl.Buffer.from_int_ptr(buffer, retain=False).reference_count
    before = holders()
    del spare, on_device
    gc.collect()
    assert holders() == before > 0, "releasing it would crash some drivers"

threading.Thread(target=hold_locks, daemon=True).start()
held.wait()
in_child(try_all)
done.set()
assert (net.forward(data=x)["out"] == want).all()
"""
    assert output(start(FORK + script)).split() == ["True"] * 16


def test_a_child_forked_during_a_pass_can_exit():
    script = """
net = chain(20, 64)
net.forward()
for _ in range(6):  # the driver's threads must be caught at work
    pending = net.forward_on_device()
    in_child(lambda: None)
print(pending["out"].get().shape)
"""
    assert output(start(FORK + script)) == "(1, 64, 64, 64)\n"


@pytest.mark.skipif(not os.path.exists("/proc/self/smaps_rollup"), reason="needs Linux's /proc")
def test_a_child_shares_the_heap_and_ends_as_it_would_without_a_driver():
    script = """
import atexit, ctypes

small_net().forward()
table = [[row] for row in range(500_000)]  # 50 MB
if (child := os.fork()) == 0:
    copied = next(line for line in open("/proc/self/smaps_rollup") if line.startswith("Private_Dirty"))
    print(int(copied.split()[1]) < 15_000)
    atexit.register(print, "Python's handler", flush=True)
    atexit.register(ctypes.CDLL(None).printf, b"C's buffer, ")
    sys.exit(7)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    lines = output(start(FORK + script, {"PYTHONUNBUFFERED": None})).splitlines()
    assert lines == ["True", "Python's handler", "C's buffer, 7"]


def test_importing_and_preparing_touch_no_driver_so_a_child_may_start_one():
    script = """
import ocl4dnn.batch, ocl4dnn.cli.run, ocl4dnn.dnn, ocl4dnn.io, ocl4dnn.plugins
from tests.servers.support import SMALL

ocl4dnn.set_mode_cpu(), ocl4dnn.layers.Softmax(), ocl4dnn.batch.Predictor(SMALL.encode())
if os.path.exists("/proc/self/maps"):
    assert not any(name in open("/proc/self/maps").read() for name in ("libpocl", "libintelocl", "nvidia-opencl"))
in_child(lambda: print(small_net().forward()["out"].shape))
"""
    assert output(start(FORK + script)) == "(1, 16, 8, 8)\n"

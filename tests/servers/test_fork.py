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
import weakref
import pyopencl.array
from ocl4dnn.batch import Predictor
from ocl4dnn.layers import Softmax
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
    with net._stream.lock, cv._lock, layer._caller._lock, discovery._lock, ocl4dnn.blob._editing:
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
    inherited = [weakref.ref(item) for item in (spare, on_device, on_device.base_data)]
    del spare, on_device
    gc.collect()
    assert all(item() is not None for item in inherited), "releasing them would crash some drivers"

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
pending = net.forward_on_device()
in_child(lambda: None)
print(pending["out"].get().shape)
"""
    assert output(start(FORK + script)) == "(1, 64, 64, 64)\n"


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

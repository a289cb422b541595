"""Each use of a private name of PyOpenCL does the same as the public way that it falls back on."""

import numpy as np
import pyopencl as cl
import pytest

from ocl4dnn.runtime import internals
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.runtime.launches import LaunchList
from tests.servers.support import output, start

pytestmark = pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")
ADD = "kernel void add(global int *x, int step) { x[get_global_id(0)] += step; }"


@pytest.fixture(params=["private", "public"])
def way(request, monkeypatch):
    found = []
    look = internals._private if request.param == "private" else lambda *_: None
    monkeypatch.setattr(internals, "_private", lambda *where: found.append(look(*where)) or found[-1])
    internals.enqueue_function.cache_clear()
    yield
    internals.enqueue_function.cache_clear()
    assert request.param == "public" or all(item is not None for item in found), "PyOpenCL has dropped a name"


def test_building_binding_launching_and_wrapping(way):
    device = open_device()
    built = internals.build_program(device.context, device.handle, ADD, "-w")
    (binary,) = built.get_info(cl.program_info.BINARIES)
    kernel = internals.new_kernel(internals.build_program(device.context, device.handle, bytes(binary), ""), "add")
    queue = device.new_queue()
    buffer = cl.Buffer(device.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.arange(4, dtype=np.int32))
    kernel.set_arg(0, buffer)
    internals.scalar_setter(kernel)(1, np.int32(10).tobytes())
    LaunchList([(kernel, (4,), (1,))] * 3).enqueue(queue).wait()
    internals.clear_argument(kernel, 0)
    make = internals.array_maker(queue, (2, 2), np.int32)
    first, second = make(buffer, None), make(buffer, None)
    assert first.get().tolist() == [[30, 31], [32, 33]]
    assert first.events is not second.events
    assert internals.array_maker(queue, (0, 2), np.int32)(None, None).get().shape == (0, 2)


def test_a_refused_build_tells_the_compilers_log(way):
    device = open_device()
    with pytest.raises(cl.Error) as caught:
        internals.build_program(device.context, device.handle, "kernel void f() { no_such_thing = 1; }", "")
    assert "no_such_thing" in getattr(caught.value, "log", str(caught.value))


@pytest.mark.parametrize("prelude", ["", "internals._private = lambda *_: None"], ids=["private", "public"])
def test_objects_can_be_kept_from_being_released(prelude):
    script = f"""
        import pyopencl as cl
        from ocl4dnn.runtime import discovery, internals, memory
        growing = memory.Growing(discovery.open_device())
        spy = cl.Buffer.from_int_ptr(growing.reserve(64).int_ptr)
        {prelude}
        internals.never_release_objects()
        del growing
        gc.collect()
        print(spy.reference_count)
    """
    assert output(start(script)) == "2\n"

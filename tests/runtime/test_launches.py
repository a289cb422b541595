import numpy as np
import pyopencl as cl
import pytest

from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.runtime.launches import LaunchList

pytestmark = pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")
APPEND = "kernel void append(global int *x, int digit) { x[get_global_id(0)] = 10 * x[get_global_id(0)] + digit; }"


def appending(digits):
    device = open_device()
    program = cl.Program(device.context, APPEND).build(cache_dir=False)
    buffer = cl.Buffer(device.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.zeros(4, np.int32))
    kernels = [cl.Kernel(program, "append") for _ in digits]
    for kernel, digit in zip(kernels, digits, strict=True):
        kernel.set_arg(0, buffer)
        if digit is not None:
            kernel.set_arg(1, np.int32(digit))
    return device.new_queue(), buffer, kernels


def test_kernels_run_in_order_on_their_own_grids():
    queue, buffer, kernels = appending([1, 2, 3])
    launches = LaunchList([(kernel, (size,), (1,)) for kernel, size in zip(kernels, (4, 2, 3), strict=True)])
    launches.enqueue(queue).wait()
    values = np.empty(4, np.int32)
    cl.enqueue_copy(queue, values, buffer)
    assert values.tolist() == [123, 123, 13, 1]


def test_a_refused_launch_raises_and_ends_the_list():
    queue, buffer, kernels = appending([1, None, 3])
    with pytest.raises(cl.LogicError, match="INVALID_KERNEL_ARGS"):
        LaunchList([(kernel, (4,), (1,)) for kernel in kernels]).enqueue(queue)
    values = np.empty(4, np.int32)
    cl.enqueue_copy(queue, values, buffer)
    assert values.tolist() == [1] * 4


def test_an_empty_list_has_no_event():
    assert LaunchList([]).enqueue(open_device().new_queue()) is None

"""The most arithmetic that the CPU can do, measured through OpenCL."""

import time
import warnings

import numpy as np
import pyopencl as cl

from ocl4dnn.runtime.discovery import open_device

_CHAINS, _STEPS = 12, 2_000_000
_SOURCE = """
kernel __attribute__((reqd_work_group_size(1, 1, 1))) void peak(global VECTOR *out, float factor) {
    VECTOR sums[CHAINS];
    _Pragma("unroll") for (int i = 0; i < CHAINS; ++i) sums[i] = out[i];
    for (int step = 0; step < STEPS; ++step)
        _Pragma("unroll") for (int i = 0; i < CHAINS; ++i) sums[i] = fma(sums[i], (VECTOR)factor, (VECTOR)factor);
    _Pragma("unroll") for (int i = 0; i < CHAINS; ++i) out[get_global_id(0) * CHAINS + i] += sums[i];
}
"""


def fma_peak() -> float:
    """Operations a second, from independent chains of multiply-adds on every core."""
    device = open_device("cpu")
    width, items = device.capabilities.vector_width, 4 * device.capabilities.compute_units
    source = f"#define VECTOR float{width}\n#define CHAINS {_CHAINS}\n#define STEPS {_STEPS}\n{_SOURCE}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        kernel = cl.Kernel(cl.Program(device.context, source).build(), "peak")
    ones = np.ones(items * _CHAINS * width, np.float32)
    out = cl.Buffer(device.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=ones)
    queue, times = device.new_queue(), []
    for _ in range(8):
        start = time.perf_counter()
        kernel(queue, (items,), (1,), out, np.float32(0.5)).wait()
        times.append(time.perf_counter() - start)
    return 2 * items * _CHAINS * _STEPS * width / min(times)

"""Arrays of other libraries, which speak DLPack or the buffer protocol, and allocators of the caller's."""

import array
import subprocess
import sys

import numpy as np
import pyopencl.tools
import pytest
from pyopencl.array import to_device

import ocl4dnn
from ocl4dnn.layers import Pool, Softmax
from ocl4dnn.runtime.discovery import open_device
from tests.conftest import ROOT
from tests.harness import random


class Exported:
    """Offers nothing but DLPack."""

    def __init__(self, values, device=(1, 0)):
        self.values, self.device = values, device

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **options):
        if self.device[0] != 1:
            raise BufferError("not on the host")
        return self.values.__dlpack__(**options)


@pytest.mark.parametrize("rows", [2, 3000])
@pytest.mark.parametrize("wrap", [Exported, memoryview])
def test_inputs_and_out(wrap, rows):
    x, y = random(rows, 9), np.zeros((rows, 9), np.float32)
    out = wrap(y)
    assert Softmax()(wrap(x), out=out) is out
    np.testing.assert_array_equal(y, Softmax()(x))


def test_the_standard_librarys_array():
    out = array.array("f", [0, 0])
    assert Softmax(axis=0)(array.array("d", [3, 3]), out=out).tolist() == [0.5, 0.5]


def test_an_array_in_cuda_memory_is_refused():
    x = random(2, 3)
    for call in lambda: Softmax()(Exported(x, (2, 0))), lambda: Softmax()(x, out=Exported(x, (2, 0))):
        with pytest.raises(ocl4dnn.Error, match=r"memory of CUDA.*\.cpu\(\)"):
            call()


def test_pytorch_takes_the_mask():
    torch = pytest.importorskip("torch")
    x, out = torch.rand(1, 2, 6, 6), (torch.empty(1, 2, 3, 3), torch.empty(1, 2, 3, 3, dtype=torch.int64))
    Pool(kernel_size=2, stride=2, mask=True)(x, out=out)
    assert all(map(torch.equal, out, torch.nn.functional.max_pool2d(x, 2, return_indices=True)))


def test_a_result_comes_from_the_inputs_allocator():
    queue, softmax = open_device().new_queue(), Softmax()
    pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(queue))
    plain = softmax(to_device(queue, random(2, 3)))
    x = to_device(queue, random(2, 3), allocator=pool)
    y = softmax(x)
    assert (y.allocator, pool.active_blocks, plain.allocator) == (pool, 2, None)
    np.testing.assert_array_equal(y.get(), plain.get())


def test_bytes_and_wide_masks_on_the_device():
    x, layer = (
        (100 + 99 * random(1, 3, 4, 16)).astype(np.uint8),
        Pool(kernel_size=2, dtype="uint8", mask=True, mask_dtype="int64"),
    )
    for got, want in zip(layer(to_device(open_device().new_queue(), x)), layer(x), strict=True):
        np.testing.assert_array_equal(got.get(), want, strict=True)


def test_a_type_checker_knows_the_keywords_and_results(tmp_path):
    pytest.importorskip("mypy")
    lines = [
        "from ocl4dnn.layers import Pool",
        "import numpy as np",
        "x = np.ones(3)",
        "Pool(kernel_size=(2, 3))(x).shape",
    ]
    lines += ["y, mask = Pool(kernel_size=2, mask=True)(x)", "Pool(mask=True)(x).shape", "Pool(padding=1)"]
    command = [sys.executable, "-m", "mypy", "--config-file=", "--follow-imports=silent", "-c", "\n".join(lines)]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in report.splitlines() if ": error" in line] == ["6", "7"], report

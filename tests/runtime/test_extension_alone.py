"""A short script does without PyOpenCL's Python package, and whoever imports that later gets all of it."""

import importlib.metadata
import sys

import pytest

from tests.conftest import ROOT
from tests.models import run_python

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not importlib.metadata.version("pyopencl").startswith("2026.1."),
    reason="the extension is used alone only on Linux, in the releases of PyOpenCL that were tried",
)

START = f"""
import sys
import numpy as np
import ocl4dnn
from ocl4dnn.runtime import discovery, internals
files = [r"{ROOT / "nets"}/shapes." + ending for ending in ("prototxt", "caffemodel")]
net = ocl4dnn.Net(*files, optimize=False)
picture = np.random.default_rng(0).random(net.blobs["data"].shape, np.float32)
first = net.forward(data=picture)["prob"].copy()
"""
OWN_KERNEL = """
import warnings
warnings.simplefilter("ignore")
import pyopencl as cl, pyopencl.array
with cl.CommandQueue(net.queue.context) as queue:
    values = pyopencl.array.to_device(queue, np.arange(3, dtype=np.int32))
    program = cl.Program(queue.context, "kernel void add(global int *x, int step) { x[get_global_id(0)] += step; }")
    program.build().add(queue, (3,), None, values.data, np.int32(4))
    print((values * 2).get().tolist())
print(np.allclose(ocl4dnn.Net(*files).forward(data=picture)["prob"], first, atol=1e-5))
"""


def printed(code):
    done = run_python("-c", code)
    assert "Traceback" not in done.stderr
    return done.stdout.splitlines()


def test_nets_and_layers_on_host_arrays_need_only_the_extension():
    code = """
other = ocl4dnn.dnn.readNetFromCaffe(*files)
other.setInput(picture)
print(np.allclose(other.forward(), first, atol=1e-5), first.sum().round(4))
print(ocl4dnn.layers.Pool(kernel_size=2)(np.arange(4.0).reshape(1, 1, 2, 2)).item())
print("pyopencl" in sys.modules, discovery.open_device().is_trusted)
"""
    *results, state = printed(START + code)
    assert results == ["True 1.0", "3.0"]
    assert state in ("False True", "True False")  # the proofs on an untested driver need the package


@pytest.mark.parametrize("before", ["", "import pyopencl.invoker"], ids=["later", "earlier"])
def test_the_callers_own_kernels_work_whenever_it_imports_pyopencl(before):
    assert printed(before + START + OWN_KERNEL) == ["[8, 10, 12]", "True"]


def test_the_package_has_the_very_objects_that_were_taken_from_the_extension():
    code = """
import re, pathlib
source = "".join(path.read_text() for path in pathlib.Path(ocl4dnn.__file__).parent.rglob("*.py"))
names = set(re.findall(r"\\bcl\\.(\\w+)", source)) & vars(internals._extension).keys()
taken = {name: getattr(internals.cl, name) for name in names}
import pyopencl
print(len(taken) > 10, [name for name, own in taken.items() if getattr(pyopencl, name) is not own])
"""
    assert printed(START + code) == ["True []"]


@pytest.mark.parametrize(
    ("part", "expected"), [("error", "clCreateKernel failed: INVALID_KERNEL_NAME"), ("error.code", "-46")]
)
def test_a_drivers_error_is_as_the_package_words_it(part, expected):
    code = f"""
from ocl4dnn.runtime.source import Source
try:
    discovery.open_device().programs.lend_kernel(Source("probe.cl"), "absent")
except internals.cl.Error as error:
    print({part})
"""
    assert printed(START + code) == [expected]


def test_a_profile_and_the_nets_queue_bring_what_they_need():
    profile = "print(min(timing.seconds for timing in ocl4dnn.net.executor_of(net).profile()) > 0)"
    assert printed(START + profile) == ["True"]
    assert printed(START + "print('<pyopencl.Context at' in repr(net.queue.context))") == ["True"]


def test_an_untried_release_is_imported_whole():
    untried = "import pathlib; pathlib.Path.glob = lambda *_: iter(())"
    assert printed(f"{untried}\nimport sys, ocl4dnn; print('pyopencl' in sys.modules)") == ["True"]


def test_the_extensions_objects_have_each_of_the_packages_attributes_that_the_source_names():
    """The other tests run with the whole package, and so would not miss one."""
    code = """
import re, pathlib, ocl4dnn
from ocl4dnn.runtime.internals import cl
source = "".join(path.read_text() for path in pathlib.Path(ocl4dnn.__file__).parent.rglob("*.py"))
named = set(re.findall(r'[."](\\w+)', source))
kinds = cl.Platform, cl.Device, cl.Context, cl.CommandQueue, cl.Buffer, cl.Kernel, cl.Event, cl.Error
before = [set(dir(kind)) for kind in kinds]
import pyopencl
added = [set(dir(kind)) - own for kind, own in zip(kinds, before)]
print(any(added), sorted(named & set().union(*added)))
"""
    assert printed(code) == ["True []"]


def test_a_case_is_recorded_and_checked_in_a_fresh_process(tmp_path):
    run_python("-m", "ocl4dnn", "record", ROOT / "nets" / "shapes.prototxt", "--out", tmp_path / "case")
    assert "no divergence" in run_python("-m", "ocl4dnn", "check", tmp_path / "case").stdout

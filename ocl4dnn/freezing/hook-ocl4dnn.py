"""Tells PyInstaller of the kernels, the schema, the modules that are imported late, and the CPU runtime."""

import os
import sys
from importlib.metadata import distribution
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

import ocl4dnn.kernels
import ocl4dnn.proto
from ocl4dnn.runtime.drivers import bundled_runtime

_NEEDS_EXTRAS = ("ocl4dnn.freezing", "ocl4dnn.batch.cluster", "ocl4dnn.batch.worker", "ocl4dnn.regression.collection")

hiddenimports = collect_submodules("ocl4dnn", lambda name: not name.startswith(_NEEDS_EXTRAS))
hiddenimports += ["ocl4dnn.kernels", "ocl4dnn.proto", "ocl4dnn.proto.caffe_pb2", "pyopencl.array", "pyopencl.invoker"]
datas = collect_data_files("ocl4dnn", includes=["**/*.yaml"]) + collect_data_files("pyopencl")
for package, patterns in ((ocl4dnn.kernels, ("*.cl", "*.h")), (ocl4dnn.proto, ("*.desc",))):
    datas += [(os.path.join(package.__path__[0], pattern), package.__name__.replace(".", "/")) for pattern in patterns]
for name in ("pyopencl", "pytools", "numpy", "protobuf"):
    datas += copy_metadata(name)

if runtime := bundled_runtime():
    # The runtime looks for its other files beside itself, and `bundled_runtime` looks below the bundle's folder.
    for name in ("intel-opencl-rt", "intel-cmplr-lib-rt", "tbb"):
        files = (Path(str(file.locate())).resolve() for file in distribution(name).files or ())
        folder = os.path.relpath(os.path.dirname(runtime), sys.prefix)
        datas += [(str(file), folder) for file in files if file.parent == Path(runtime).resolve().parent]

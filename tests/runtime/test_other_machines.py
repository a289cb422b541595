"""Machines and drivers other than the one at hand, imitated by changing what this one reports."""

import json
import os
import sys
from dataclasses import replace
from importlib.metadata import requires
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from packaging.requirements import Requirement

import ocl4dnn
from ocl4dnn.cli import main
from ocl4dnn.engine import selection
from ocl4dnn.layers import Pool, Softmax
from ocl4dnn.runtime import discovery, drivers, source
from ocl4dnn.runtime.device import Device, DriverWarning
from ocl4dnn.runtime.gpu_families import gpu_traits
from tests.harness import assert_close, random
from tests.layers import pooling_reference
from tests.layers.helpers import layer_of
from tests.models import run_python

POOL = "import ocl4dnn; print(ocl4dnn.layers.Pool(kernel_size=2, device='intel')([[[[1, 4], [3, 2]]]]).item())"
needs_cpu_extra = pytest.mark.skipif(not drivers.bundled_runtime(), reason="needs the cpu extra")


@pytest.fixture
def stranger(tmp_path, monkeypatch):
    """It makes devices as a new process would find them under a driver that we never tested."""
    monkeypatch.setenv("OCL4DNN_CACHE", str(tmp_path))

    def make():
        device = Device(discovery.open_device().handle)
        device.is_trusted = False
        return device

    return make


def miscompile(monkeypatch, old, new):
    read = source._read
    monkeypatch.setattr(source, "_read", lambda file: read(file).replace(old, new))


def test_a_wrong_program_is_set_aside_with_one_warning_and_the_verdict_is_kept(stranger, monkeypatch):
    monkeypatch.setattr("ocl4dnn.runtime.programs._key", lambda fingerprint, program: program.text())
    read = source._read
    wrong = "#undef LOG\n#define LOG 1\n"
    monkeypatch.setattr(source, "_read", lambda file: wrong * file.startswith("softmax_") + read(file))
    x = random(3, 41)
    for _ in range(2):
        with pytest.warns(DriverWarning, match="wrong numbers in some kernels") as caught:
            assert_close(Softmax(device=stranger(), beta=1.25)(x), pooling_reference.softmax(1.25 * x))
        assert len(caught) == 1
        monkeypatch.setattr("ocl4dnn.engine.proofs.agrees", None)


def test_a_driver_that_gets_the_universal_kernel_wrong_is_refused(stranger, monkeypatch):
    monkeypatch.setattr("ocl4dnn.runtime.programs._key", lambda fingerprint, program: program.text())
    miscompile(monkeypatch, "KEEP_GREATER(later.total, pooled->total)", "later.total + 1")
    with pytest.raises(ocl4dnn.Error, match="wrong numbers even in the plainest Pool kernel"):
        Pool(kernel_size=2, device=stranger())(random(1, 1, 4, 4))


def test_a_large_convolution_proves_itself_on_its_first_rows(stranger, recwarn):
    settings = 'convolution_param { num_output: 64 kernel_size: 3 weight_filler { type: "xavier" } }'
    layer, x = layer_of("Convolution", settings), random(2, 64, 30, 30)
    want = layer(x)
    layer._caller = type(layer._caller)(device := stranger(), None)
    np.testing.assert_array_equal(layer(x), want)
    assert device.verdicts and all(device.verdicts.values()) and not recwarn


def test_a_kernel_that_spills_ranks_behind_one_that_does_not(monkeypatch):
    device = discovery.open_device().posing_as(is_gpu=True, vector_width=4, has_fitted_costs=False)
    device.tuning, (op,) = {}, Softmax().lower(*([ocl4dnn.ops.tensor.Tensor.new((4, 100))] for _ in range(2)))
    first, second, *_ = (candidate.name for candidate in op.candidates(device.capabilities))
    for reports, chosen in ([False], first), ([True, False], second), ([True, True], first):
        monkeypatch.setattr(selection, "spills", lambda *_, answers=iter(reports): next(answers))  # noqa: B008
        assert selection.bind_ops([op], device, None)[0].candidate == chosen


def test_other_makers_gpus_get_small_tiles_and_the_tuner_sees_them_all():
    from benchmarks.gpu_shapes import Shape

    op, own = Shape(16, 256, 28, 256).op("fp32"), discovery.open_device().capabilities
    fitted = replace(
        own,
        is_gpu=True,
        ptx_level=0,
        vector_width=4,
        max_group_size=256,
        local_memory=65536,
        **gpu_traits("NVIDIA", 132),
    )
    arc = replace(fitted, has_fitted_costs=False, **gpu_traits("Intel(R) Corporation", 512))
    names = [candidate.name for candidate in op.candidates(arc)]
    assert arc.compute_units == 32 and next(op.candidates(fitted)).name not in names
    assert "gemm_2x32x64" in names and "gemm_2x32x64" not in [candidate.name for candidate in op.candidates(fitted)]


def test_two_platforms_of_one_name_are_both_listed(monkeypatch):
    real = discovery.open_device().handle
    twins = [SimpleNamespace(name="Twin", version="3.0", int_ptr=at % 2, get_devices=lambda: [real]) for at in range(3)]
    monkeypatch.setattr(cl, "get_platforms", lambda: twins)
    monkeypatch.setattr(discovery, "bundled_platform", lambda: None)
    assert len(discovery._ranked_devices.__wrapped__()) == 2


@pytest.mark.parametrize(
    ("system", "machine", "words"),
    [("darwin", "arm64", "macOS"), ("win32", "AMD64", "[cpu]"), ("linux", "aarch64", "runtime: PoCL")],
)
def test_the_advice_and_the_extra_fit_the_system(monkeypatch, system, machine, words):
    monkeypatch.setattr(discovery, "bundled_platform", lambda: None)
    monkeypatch.setattr(discovery, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(discovery, "machine", lambda: machine)
    assert words in discovery._advice()
    if os.path.exists(os.path.join(sys.prefix, "bin", "ocl4dnn")):
        marker = next(item.marker for item in map(Requirement, requires("ocl4dnn")) if item.name == "intel-opencl-rt")
        assert marker.evaluate({"extra": "cpu", "sys_platform": system, "platform_machine": machine}) == (
            system == "win32"
        )


@needs_cpu_extra
@pytest.mark.parametrize(
    "first",
    [
        "import contextlib, pyopencl as cl\nwith contextlib.suppress(cl.Error): cl.get_platforms()",
        "import pyopencl as cl; del cl.SVM, cl.Device.svm_capabilities",
        "import shutil as s, sys; s.copytree(sys.prefix + '/lib', 'a b/lib', ignore=s.ignore_patterns('python*'))\n"
        "sys.prefix = os.path.abspath('a b')",
    ],
    ids=["platforms listed first", "no shared virtual memory", "a space in the path"],
)
def test_the_bundled_runtime_starts(first, tmp_path, monkeypatch):
    monkeypatch.delenv("OCL_ICD_FILENAMES")
    monkeypatch.setenv("OCL4DNN_CACHE", str(tmp_path / "cache"))
    assert run_python("-c", f"import os\n{first}\n{POOL}", cwd=tmp_path).stdout == "4.0\n"


def test_the_schema_is_read_with_a_decimal_point(tmp_path, monkeypatch):
    if os.system(f"localedef -i de_DE -f UTF-8 {tmp_path}/de_DE.UTF-8 2>&-"):
        pytest.skip("needs localedef and the locales' sources")
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    code = "import locale; locale.setlocale(locale.LC_ALL, 'de_DE.UTF-8'); import ocl4dnn"
    assert run_python("-c", f"{code}; print(locale.str(ocl4dnn.layers.Softmax().param.beta / 2))").stdout == "0,5\n"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_threads_limit_a_cpu_device(monkeypatch):
    if not discovery.matching_devices("cpu"):
        pytest.skip("needs a CPU device")
    net = "ocl4dnn.Net(b'input: \"x\"', device='cpu', threads=%s)"
    work = "ocl4dnn.layers.Softmax(device='cpu')([[0.0] * 3000] * 300)"
    code = f"import os, ocl4dnn; {net}; {work}; print(len(os.listdir('/proc/self/task')))"
    unlimited, limited = (int(run_python("-c", code % threads).stdout) for threads in (None, 1))
    assert limited < unlimited
    assert "comes too late" in run_python("-c", f"{code % None}; {net % 1}", check=False).stderr
    monkeypatch.setenv("OCL4DNN_THREADS", "1")
    assert int(run_python("-c", code % None).stdout) == limited
    monkeypatch.setenv("OCL4DNN_THREADS", "many")
    assert "must be a whole number" in run_python("-c", code % None, check=False).stderr


def test_the_doctor_finds_a_wrong_kernel_among_right_ones(capsys, monkeypatch):
    from ocl4dnn.tuning import doctor

    monkeypatch.setattr(doctor, "_WORK", [item for item in doctor._WORK if item[1] in ("Softmax", "Pooling")])
    assert main(["doctor"]) == 0 and "checks passed" in capsys.readouterr().out
    monkeypatch.setattr(doctor.proofs, "agrees", lambda op, name, device: type(op).__name__ != "Softmax")
    assert main(["doctor", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert {item["work"][:7] for item in report["kernels"] if item["fault"]} == {"Softmax"}
    assert report["copy_bytes_per_second"] > 0


def test_only_the_pocl_that_the_wheels_loader_will_map_is_mapped_ahead(tmp_path, monkeypatch):
    for name in "OCL_ICD_VENDORS", "PYOPENCL_HOME":
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "pocl.icd").write_text("libpocl.so.2\n")
    assert drivers._listed_pocl() is None
    (tmp_path / ".libs").mkdir()
    assert drivers._listed_pocl() == "libpocl.so.2"
    (tmp_path / "pocl.icd").rename(tmp_path / "other.icd")
    assert drivers._listed_pocl() is None

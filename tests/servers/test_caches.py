"""Our own cache, and those that pyopencl and the driver keep in the home folder."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import platformdirs
import pytest

from ocl4dnn.layers.activations import ReLU
from ocl4dnn.runtime import cache
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.runtime.other_caches import POCL
from ocl4dnn.runtime.programs import Programs
from ocl4dnn.runtime.source import Source, specialise
from ocl4dnn.runtime.tuning import TuningStore
from tests.harness import random
from tests.servers.support import output, start

WORK = """
import hashlib
from ocl4dnn.layers.activations import ReLU
from ocl4dnn.runtime.discovery import open_device
print(hashlib.sha256(ReLU()(random(4, 5))).hexdigest(), open_device().programs.built > 0)
"""


@pytest.fixture(scope="module")
def digest():
    return hashlib.sha256(ReLU()(random(4, 5))).hexdigest()


def at_home(home, wrapper=()):
    others = dict.fromkeys(["XDG_CACHE_HOME", "OCL4DNN_CACHE", "POCL_CACHE_DIR", "PYOPENCL_NO_CACHE"])
    return start(WORK, {"HOME": str(home), **others}, wrapper)


def test_filled_by_several_processes_at_once_and_then_damaged(tmp_path, digest):
    for process in [at_home(tmp_path) for _ in range(3)]:
        assert output(process).startswith(digest)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    for path in files:
        if "ocl4dnn" not in path.relative_to(tmp_path).parts:
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert output(at_home(tmp_path)) == f"{digest} False\n"
    for path in filter(Path.exists, files):  # a driver may have thrown its own away
        path.write_bytes(b"\xa5" * 300)
    assert output(at_home(tmp_path)) == f"{digest} True\n"
    assert not list(tmp_path.rglob("*.sqlite"))


def test_pocl_compiles_a_convolution_only_once(tmp_path):
    if open_device().handle.platform.name != POCL:
        pytest.skip("only PoCL compiles at a launch")
    layer = (
        'layer { type: "Convolution" convolution_param { num_output: 1 kernel_size: 2 weight_filler { value: 1 } } }'
    )
    code = f"print(ocl4dnn.layers.from_prototxt({layer!r})([[[[1, 2], [3, 4]]]]).item())"
    for folder in tmp_path / "from_source", tmp_path / "from_our_cache":
        caches = {"OCL4DNN_CACHE": str(tmp_path), "POCL_CACHE_DIR": str(folder)}
        assert output(start(code, caches | {"POCL_WORK_GROUP_SPECIALIZATION": None})) == "10.0\n"
        assert len({path.resolve() for path in folder.glob("*/*/picture/*/*.so")}) == 1


def test_a_home_that_is_no_folder(tmp_path, digest):
    (tmp_path / "file").touch()
    assert output(at_home(tmp_path / "file")) == f"{digest} True\n"


@pytest.mark.parametrize("options", ["ro", "size=4k"], ids=["read-only", "full"])
def test_a_home_that_cannot_be_written(tmp_path, digest, options):
    mount = f'mount -t tmpfs -o {options} none "$0" && {{ cat /dev/zero 2>&- >"$0/ballast"; exec "$@"; }}'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(tmp_path)]
    if not shutil.which("unshare") or subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to mount a private tmpfs")
    assert output(at_home(tmp_path, wrapper)) == f"{digest} True\n"


def test_entries_are_keyed_by_source_options_device_and_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL4DNN_CACHE", str(tmp_path))
    device, plain = open_device(), Source("probe.cl")

    def is_built(source, fingerprint=device.fingerprint):
        programs = Programs(device.context, device.handle, fingerprint)
        programs.get(source)
        return bool(programs.built)

    assert is_built(plain) and not is_built(plain)
    assert is_built(specialise("probe.cl", OTHER=1)) and is_built(specialise("probe.cl", options=("-cl-mad-enable",)))
    assert is_built(plain, device.fingerprint + ".1")
    assert device.handle.name.strip() in device.fingerprint and device.handle.driver_version in device.fingerprint
    assert TuningStore(device.fingerprint).folder != TuningStore(device.fingerprint + ".1").folder


@pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")
def test_pyopencl_still_calls_kernels_with_typed_arguments():
    import pyopencl.array

    values = pyopencl.array.to_device(open_device().new_queue(), random(5))
    assert ((values * 2).get() == random(5) * 2).all()


@pytest.mark.parametrize("name", ["XDG_CACHE_HOME", "HOME"])
@pytest.mark.parametrize("value", ["/some/folder", "/"])
def test_the_default_folder_is_where_platformdirs_has_it(monkeypatch, name, value):
    for other in "OCL4DNN_CACHE", "XDG_CACHE_HOME":
        monkeypatch.delenv(other, raising=False)
    monkeypatch.setenv(name, value)
    assert cache.cache_folder() == Path(platformdirs.user_cache_dir("ocl4dnn"))

import contextlib
import math
import os
import time

import numpy as np
import pyopencl as cl
import pytest

from ocl4dnn.runtime import builder_script, builders, internals
from ocl4dnn.runtime.device import Device, is_gpu
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.runtime.programs import BuildFailure
from ocl4dnn.runtime.source import Source, specialise

TASKS = [("kernel void number(global int *result) { *result = NUMBER; }", f"-DNUMBER={number}") for number in range(4)]


@pytest.fixture(autouse=True)
def started(monkeypatch):
    """The builders that a test has started. There is room for one."""
    if is_gpu(open_device().handle):
        pytest.skip("a GPU's driver builds side by side in one process")
    processes, start = [], builders._start

    def noted(*arguments):
        processes.append(start(*arguments))
        return processes[-1]

    monkeypatch.setattr(builders, "usable_cores", lambda: 2)
    monkeypatch.setattr(builders, "_start", noted)
    return processes


@pytest.fixture
def slow_caller(monkeypatch, started):
    """The caller asks for its first task only when the builder has ended."""
    claim = builder_script.claim
    monkeypatch.setattr(builder_script, "claim", lambda *task: started[0].wait(300) is not None and claim(*task))


def use_builder(monkeypatch, tmp_path, after_claiming):
    """A builder that claims the last task before the caller begins, and then runs this code."""
    script = "import os, pickle, sys, time\nos.mkdir(pickle.load(sys.stdin.buffer)[-1] + '/3')\n"
    (tmp_path / "builder.py").write_text(script + after_claiming)
    claim = builder_script.claim

    def claim_later(folder, index):
        deadline = time.monotonic() + 300
        while not os.path.exists(f"{folder}/3"):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return claim(folder, index)

    monkeypatch.setattr(builder_script, "__file__", str(tmp_path / "builder.py"))
    monkeypatch.setattr(builder_script, "claim", claim_later)


def number_from(binary):
    device, result = open_device(), np.zeros(1, np.int32)
    queue, buffer = device.new_queue(), cl.Buffer(device.context, cl.mem_flags.WRITE_ONLY, result.nbytes)
    cl.Kernel(internals.build_program(device.context, device.handle, binary, ""), "number")(queue, (1,), (1,), buffer)
    cl.enqueue_copy(queue, result, buffer)
    return result[0]


@pytest.mark.usefixtures("slow_caller")
def test_each_binary_is_its_own_tasks_and_a_refused_program_falls_to_the_caller():
    binaries = dict(builders.shared_out([*TASKS, ("no program", "")], open_device().handle))
    assert binaries.pop(4) is None
    assert {index: number_from(binary) for index, binary in binaries.items()} == {0: 0, 1: 1, 2: 2, 3: 3}


@pytest.mark.usefixtures("slow_caller")
def test_what_a_builder_makes_is_cached_and_what_it_cannot_is_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("OCL4DNN_CACHE", str(tmp_path))
    sources, programs = [specialise("probe.cl", NUMBER=n) for n in range(3)], Device(open_device().handle).programs
    own, build = [], programs._build
    monkeypatch.setattr(programs, "_build", lambda source: own.append(source) or build(source))
    with pytest.raises(BuildFailure, match="missing_name"):
        programs.prepare([*sources, broken := Source("generated.h", generated="missing_name x;")])
    assert own == [broken]
    later = Device(open_device().handle).programs
    later.prepare(sources)
    assert later.built == 0


@pytest.mark.parametrize(("fate", "patience"), [("os._exit(1)", math.inf), ("time.sleep(3000)", 0.01)])
def test_the_task_of_a_builder_that_dies_or_hangs_falls_to_the_caller(monkeypatch, tmp_path, started, fate, patience):
    use_builder(monkeypatch, tmp_path, fate)
    monkeypatch.setattr(builders, "_PATIENCE_SECONDS", patience)
    assert list(builders.shared_out(TASKS, open_device().handle)) == [(index, None) for index in range(4)]
    assert started[0].returncode is not None


def test_a_caller_that_gives_up_leaves_no_builder_and_no_file(monkeypatch, tmp_path, started):
    use_builder(monkeypatch, tmp_path, "time.sleep(3000)")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with contextlib.closing(builders.shared_out(TASKS, open_device().handle)) as shares:
        next(shares)
    assert started[0].returncode is not None
    assert os.listdir(tmp_path) == ["builder.py"]


def test_a_builder_that_cannot_start_costs_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    assert list(builders.shared_out(TASKS, open_device().handle)) == [(index, None) for index in range(4)]

import time

import pytest

from ocl4dnn.runtime import builders
from ocl4dnn.runtime.device import Device, is_gpu
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.runtime.source import specialise


def test_another_process_builds_from_the_end_of_the_list_into_the_cache(monkeypatch, tmp_path):
    device = Device(open_device().handle)
    if is_gpu(device.handle):
        pytest.skip("a GPU's driver builds side by side in one process")
    monkeypatch.setenv("OCL4DNN_CACHE", str(tmp_path))
    monkeypatch.setattr(builders, "usable_cores", lambda: 2)
    sources = [specialise("probe.cl", NUMBER=number) for number in range(6)]
    deadline = time.monotonic() + 300
    with builders.building_elsewhere(sources, device.fingerprint) as count:
        assert count == 1
        while not any(len(path.name) == 64 for path in tmp_path.rglob("*")):
            assert time.monotonic() < deadline
            time.sleep(0.05)
    device.programs.get(sources[-1])
    assert device.programs.built == 0


def test_a_builder_that_cannot_start_costs_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(builders, "usable_cores", lambda: 2)
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    with builders.building_elsewhere([specialise("probe.cl")] * 6, "") as count:
        assert count == 0

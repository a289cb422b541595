import pytest

import ocl4dnn
from ocl4dnn.runtime import hopper
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.runtime.programs import BuildFailure
from ocl4dnn.runtime.source import float_literal, specialise


def builds(source):
    """How many programs a fresh process would compile."""
    device = Device(open_device().handle)
    device.programs.get(source)
    return device.programs.built


def test_a_program_is_built_once_for_each_text_and_options(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL4DNN_CACHE", str(tmp_path))
    assert [builds(specialise("probe.cl")) for _ in range(2)] == [1, 0]
    assert builds(specialise("probe.cl", UNUSED=1)) == 1
    assert builds(specialise("probe.cl", options=("-cl-mad-enable",))) == 1


def test_a_build_failure_is_an_error_with_the_log(tmp_path):
    (tmp_path / "broken.cl").write_text("kernel void broken() { no_such_thing = 1; }")
    with pytest.raises(ocl4dnn.Error, match=r"(?s)broken\.cl does not build.*no_such_thing"):
        open_device().programs.get(specialise(str(tmp_path / "broken.cl")))


def test_every_float_has_a_literal():
    values = [1.0, -2.5, 1e-45, 1e39, float("-inf"), float("nan")]
    literals = ["(1.0f)", "(-2.5f)", "(1.401298464324817e-45f)", "INFINITY", "(-INFINITY)", "NAN"]
    assert list(map(float_literal, values)) == literals


def test_hopper_instructions_come_into_force_only_in_its_ptx():
    ptx = b".version 9.0\n.target sm_90, texmode_independent\n// wgmma.fence.sync.aligned;\n// a remark"
    assert hopper.retargeted(ptx) == ptx.replace(b"sm_90", b"sm_90a").replace(b"// wgmma", b"wgmma")
    assert hopper.retargeted(ptx.replace(b"sm_90", b"sm_89")) is None
    assert hopper.retargeted(ptx.replace(b"// wgmma", b"")) is None


def test_a_program_for_hopper_never_runs_with_its_instructions_left_out():
    with pytest.raises(BuildFailure, match=r"probe\.cl"):
        open_device().programs.get(specialise("probe.cl", options=(hopper.OPTION,)))

from tests.simulation.coverage import gaps
from tests.simulation.trial import Launched


def test_a_new_file_header_kernel_or_candidate_is_a_gap(tmp_path):
    (tmp_path / "a.cl").write_text(
        '#include "used.h"\nkernel void ran(int n) {}\n#if X\nCPU_KERNEL\n#endif\nvoid idle() {}'
    )
    (tmp_path / "b.cl").write_text("// kernel void remark()\nkernel __attribute__((x(1))) void other() {}")
    (tmp_path / "used.h").write_text("#define MY_KERNEL kernel\nvoid helper() {}")
    (tmp_path / "unused.h").touch()
    found = list(gaps({Launched("ocl4dnn.ops.lrn", "universal", "a.cl", "ran")}, tmp_path))
    assert [gap.removeprefix("no sample ") for gap in found if "kernels/" in gap] == [
        "runs idle of kernels/a.cl",
        "uses kernels/b.cl",
        "runs other of kernels/b.cl",
        "uses kernels/unused.h",
    ]
    assert [gap for gap in found if gap.endswith("lrn.py")] == [
        "no sample runs the candidate cpu_planes of ocl4dnn/ops/lrn.py"
    ]

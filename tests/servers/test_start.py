"""What a process pays for at its start, and what it keeps of its own."""

import pytest

from tests.conftest import ROOT
from tests.models import run_python

LAYERS = ROOT / "ocl4dnn" / "layers"


def test_a_common_type_imports_no_rare_one_and_a_rare_one_is_found():
    code = """
import sys, ocl4dnn
for kind in "ReLU", "HingeLoss":
    ocl4dnn.layers.from_prototxt(f'type: "{kind}"')
    print(["ocl4dnn.layers." + name in sys.modules for name in ("losses", "forks.yolo")])
"""
    assert run_python("-c", code).stdout.splitlines() == ["[False, False]", "[True, False]"]


def test_every_module_that_registers_a_type_is_reached():
    code = "import sys; from ocl4dnn.layers import registry; registry.registered(); print(*sys.modules)"
    files = [path for path in LAYERS.rglob("*.py") if "\n@register" in path.read_text(encoding="utf-8")]
    names = {".".join(path.relative_to(ROOT).with_suffix("").parts) for path in files}
    assert names and names <= set(run_python("-c", code).stdout.split())


def test_a_plugin_cannot_take_the_name_of_a_type_that_is_not_imported_yet():
    code = "from ocl4dnn import plugins; plugins.register('Reorg')(type('Own', (plugins.Layer,), {}))"
    assert "pass replace=True" in run_python("-c", code, check=False).stderr


@pytest.mark.parametrize("setting", ["pass", "gc.disable()", "gc.freeze()"])
def test_importing_leaves_the_collector_as_it_was(setting):
    code = f"""
import gc
own = []
{setting}
state = lambda: (gc.isenabled(), any(item is own for item in gc.get_objects()))
before = state()
import ocl4dnn
print(state() == before)
"""
    assert run_python("-c", code).stdout == "True\n"


def test_the_public_layer_classes_are_listed_before_they_are_imported():
    code = """
import sys, ocl4dnn.layers as layers
print("ocl4dnn.layers.roi" in sys.modules, set(layers.__all__) <= set(dir(layers)), hasattr(layers, "Absent"))
print([getattr(layers, name).__name__ for name in layers.__all__] == layers.__all__)
"""
    assert run_python("-c", code).stdout.splitlines() == ["False True False", "True"]


@pytest.mark.parametrize("order", range(3))
def test_threads_may_all_make_their_first_use_at_once(order):
    """Each imports a part of the library late, and Python refuses imports that wait for each other."""
    code = f"""
import sys, threading, numpy as np, ocl4dnn, ocl4dnn.dnn
from concurrent.futures import ThreadPoolExecutor
files = [r"{ROOT / "nets"}/shapes." + ending for ending in ("prototxt", "caffemodel")]
x = np.ones((1, 2, 4, 4), np.float32)
uses = [
    lambda: ocl4dnn.Net(*files).forward()["prob"].sum(),
    lambda: ocl4dnn.layers.Pool(kernel_size=4)(x).max(),
    lambda: ocl4dnn.layers.Softmax()(x).max() * 2,
    lambda: ocl4dnn.layers.from_prototxt('type: "ReLU"')(x).max(),
    lambda: ocl4dnn.layers.ROIPool(pooled_h=1, pooled_w=1)(x, [[0, 0, 0, 3, 3]]).max(),
    lambda: not ocl4dnn.dnn.readNetFromCaffe(*files).empty(),
]
uses, gate = uses[{2 * order}:] + uses[:{2 * order}], threading.Barrier(len(uses))
sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(len(uses)) as pool:
    print(np.allclose(list(pool.map(lambda use: gate.wait() * 0 + use(), uses)), 1))
"""
    assert run_python("-c", code).stdout == "True\n"

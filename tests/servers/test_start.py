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
